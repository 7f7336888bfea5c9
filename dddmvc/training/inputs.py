"""From a batch of waves to what a DDDM is given and what it must make, on the training device."""

from typing import NamedTuple

import torch
from torch import Tensor

from dddmvc.data.augment import Disguise, Draw, revoiced, uniform
from dddmvc.data.crops import Batch
from dddmvc.data.damage import damage
from dddmvc.features.content import ContentEncoder, short_spectrum
from dddmvc.features.mel import power_to_mel, stft
from dddmvc.features.perturbation import DRAWS, Perturbation, perturb
from dddmvc.features.pitch import LOWEST_HZ, with_hz
from dddmvc.model import DDDM, take
from dddmvc.networks.priors import Speech
from dddmvc.networks.speaker import Style
from dddmvc.networks.vqvae import PitchVQVAE


class Heard(NamedTuple):
    """A batch's crops, or its references.

    Attributes:
        mel: (B, T, M), undamaged.
        heard_mel: The same, damaged.
        speech: With the content of the damaged sound.
        spectrum: The `short_spectrum` that the content was encoded from, if it was not cached.
    """

    mel: Tensor
    heard_mel: Tensor
    speech: Speech
    spectrum: Tensor | None = None


@torch.no_grad()
def hear(
    batch: Batch,
    vqvae: PitchVQVAE,
    encoder: ContentEncoder | None,
    draw: Draw,
    disguised: float,
    damaged: float,
    perturbed: bool,
) -> tuple[Heard, Heard]:
    """The crops and their references, of which the given shares are disguised and damaged.

    Without an encoder the content is the cache's. With one, the crops' content may be `perturbed`.
    """
    with torch.autocast(batch["wave"].device.type, enabled=False):
        disguise = Disguise.draw(draw, disguised)
        level = 1.0
        if disguised:
            magnitude = stft(batch.get("reference_wave", batch["wave"])).abs()
            before, after = (
                x.norm(dim=(1, 2), keepdim=True) + 1e-3 for x in (magnitude, disguise(magnitude))
            )
            level = before / after

        def mel_of(wave: Tensor) -> Tensor:
            return power_to_mel((level * disguise(stft(wave)[:, :-1].abs())).square())

        def side(prefix: str, perturbed: bool) -> Heard:
            wave, mask, pitch, contour = (
                batch[prefix + name] for name in ("wave", "mask", "pitch", "contour")
            )
            mel = heard_mel = mel_of(wave) if prefix or disguised else batch["mel"]
            if damaged:
                wave = damage(wave, mask, damaged, draw)
                heard_mel = mel_of(wave)
            spectrum = None
            if encoder is None:
                content = batch[prefix + "content"]
            elif perturbed:
                content = encoder(
                    perturb(wave, Perturbation.from_uniform(draw(torch.rand, DRAWS))), mask.sum(1)
                )
            else:
                spectrum = short_spectrum(wave)
                spectrum = torch.polar(level * disguise(spectrum.abs()), spectrum.angle())
                content = encoder.from_spectrum(spectrum, mask)
            contour = with_hz(contour, contour[..., 0] * disguise.ratio[..., None])
            return Heard(mel, heard_mel, Speech(content, vqvae(pitch, mask), contour, mask), spectrum)

        crop = side("", perturbed)
        return crop, side("reference_", False) if "reference_wave" in batch else crop


@torch.no_grad()
def self_converted(network: DDDM, crop: Heard, style: Style, encoder: ContentEncoder, draw: Draw) -> Tensor:
    """The content of each crop once it has been moved to the next item's voice and pitch.

    The move is a filter, the difference between the priors in the two voices, so most of their errors
    cancel. It grows as the network learns, and always hides what the network knows of a voice.
    """
    assert crop.spectrum is not None
    speech, others = crop.speech, torch.arange(len(crop.mel), device=crop.mel.device).roll(1)
    style = style._replace(readout=None)  # Only some items have one.
    own, other = (network.priors(speech, voice).sum(0) for voice in (style, take(style, others)))
    with torch.autocast(own.device.type, enabled=False):
        # Part of what the priors miss is the speaker's own, so a random share of it goes too.
        own = own.lerp(crop.mel, draw(torch.rand, 1)[..., None])
        strength = uniform(draw, 0.6, 1.2)
        mask, log_hz = speech.mask, speech.contour[..., 0].clamp(min=LOWEST_HZ).log().mean(2)
        pitch = (log_hz * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True)
        ratio = (strength * (pitch[others] - pitch)).clamp(-0.7, 0.7).exp()
        change = strength[..., None] * (other - own) * mask[..., None]
        moved = Disguise.draw(draw, 1.0, 0.5)(revoiced(crop.spectrum.abs(), change, ratio))
        moved *= crop.spectrum.abs().norm(dim=(1, 2), keepdim=True) / moved.norm(dim=(1, 2), keepdim=True)
        return encoder.from_spectrum(torch.polar(moved, crop.spectrum.angle()), mask)
