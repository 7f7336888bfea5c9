"""Training a vocoder, with or without a discriminator."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.common.errors import InputError
from dddmvc.data.crops import Tensors
from dddmvc.features.mel import N_FFT, N_MELS, power_spectrum, power_to_mel
from dddmvc.features.pitch import with_hz
from dddmvc.training.base import Examples, Training
from dddmvc.training.optimiser import Optimisation
from dddmvc.vocoders.base import Vocoder
from dddmvc.vocoders.discriminator import MultiScaleSTFTDiscriminator, feature_matching, least_squares
from dddmvc.weights.parts import Frames, Part, require_same

_JITTER = 0.005
_LOWER_BAND_HZ, _UPPER_BAND_DB = 7600, -18


class VocoderTraining(Training[Vocoder]):
    """Args:
    network: The vocoder.
    optimisation: How to update it and the discriminator.
    discriminator: Adds HiFi-GAN's adversarial and feature-matching losses.
    frames: What the vocoder reads.
    resolutions: (FFT size, hop, mel bins) of each log-mel in the reconstruction loss.
    mel_weight: Of that loss.
    energy_score: Make that loss the energy score (Gritsenko et al., 2020), which draws the output twice
        and rewards the distance between the two. A plain distance prefers a buzz to any noise.
    """

    kind = "vocoder"

    def __init__(
        self,
        network: Vocoder,
        optimisation: Optimisation = Optimisation(lr=2e-4),
        discriminator: MultiScaleSTFTDiscriminator | None = None,
        frames: Frames = "mel",
        resolutions: tuple[tuple[int, int, int], ...] = ((1280, 320, 80),),
        mel_weight: float = 45.0,
        energy_score: bool = False,
    ) -> None:
        super().__init__(network, optimisation)
        self.discriminator, self.frames = discriminator, frames
        self.resolutions, self.energy_score = resolutions, energy_score
        self.mel_weight = mel_weight

    def setup(self, stage: str) -> None:
        if self.data.cropping.warp:
            raise InputError("cropping.warp changes the mel but not the wave, so a vocoder needs it at 0")
        require_same("vocoder's sample_rate", self.data.cropping.sample_rate, self.network.sample_rate)

    def losses(self, network: Vocoder, batch: Tensors) -> dict[str, Tensor]:
        rate, draws = network.sample_rate, 1 + self.energy_score
        waves = _recorded_band(torch.cat([batch["target"][None], self._voiced(network, batch, draws)]), rate)
        distances = []
        for n_fft, hop, bins in self.resolutions:
            scale = (N_FFT / n_fft) ** 2 * bins / N_MELS  # The mel's floor then hides equally little.
            real, *fakes = power_to_mel(scale * power_spectrum(waves, n_fft, hop), bins, rate)
            distance = torch.stack([(fake - real).abs().mean() for fake in fakes]).sum()
            distances.append(distance - (fakes[0] - fakes[1]).abs().mean() if self.energy_score else distance)
        terms = {"mel": torch.stack(distances).mean()}
        if self.discriminator is not None:
            terms |= _adversarial(self.discriminator, waves[0].detach(), waves[1])
        weighted = [self.mel_weight * term if name == "mel" else term for name, term in terms.items()]
        return terms | {"loss": torch.stack(weighted).sum()}

    def _voiced(self, network: Vocoder, batch: Tensors, draws: int = 1) -> Tensor:
        """(draws, B, L) outputs, silent over the padding as the real wave is.

        Several draws differ in noise and phase, and in pitch by about the tracker's error. Without
        that, the score would cover the error with noise, and the voice would be hoarse.
        """
        mask = batch["mask"]
        frames, contour = (torch.cat([batch[name]] * draws) for name in (self.frames, "contour"))

        def draw(sampler: Callable[..., Tensor], size: int) -> Tensor:
            return self.draw(sampler, len(mask), draws, size).transpose(0, 1).flatten(0, 1)

        if draws > 1:
            jitter = F.interpolate(draw(torch.randn, mask.shape[1])[:, None], scale_factor=4, mode="linear")
            contour = with_hz(contour, contour[..., 0] * (1 + _JITTER * jitter.view(contour.shape[:-1])))
        fake: Tensor = network(
            frames, contour, draw(torch.randn, batch["target"].shape[1]), draw(torch.rand, 1)
        )
        return fake.view(draws, len(mask), -1) * mask.repeat_interleave(network.hop, 1)

    def examples(self, batch: Tensors) -> Examples:
        sounds = {"real": batch["target"][0], "vocoded": self._voiced(self.averaged, batch)[0, 0]}
        rate, hop = self.network.sample_rate, self.network.hop
        pictures = {
            name: power_to_mel(power_spectrum(wave, 4 * hop, hop), rate=rate) for name, wave in sounds.items()
        }
        return Examples(pictures, {name: (wave, rate) for name, wave in sounds.items()})

    def part(self) -> Part:
        return replace(super().part(), frames=self.frames)


def _recorded_band(waves: Tensor, rate: int) -> Tensor:
    """Of (N, B, L) waves, the real ones first: cut the band above 8 kHz from items recorded without it."""
    if rate == SAMPLE_RATE:
        return waves
    spectra = torch.fft.rfft(waves, 2 * waves.shape[-1])
    hz = torch.linspace(0, rate / 2, spectra.shape[-1], device=waves.device)
    power = spectra[0].detach().abs().square()
    lower, upper = ((power * ((hz > low) & (hz < low + 2000))).sum(1, keepdim=True) for low in (5500, 9000))
    gain = torch.where(
        upper > lower * 10 ** (_UPPER_BAND_DB / 10), 1, ((_LOWER_BAND_HZ - hz) / 200).clamp(0, 1)
    )
    kept: Tensor = torch.fft.irfft(spectra * gain)[..., : waves.shape[-1]]
    return kept


def _adversarial(discriminator: MultiScaleSTFTDiscriminator, real: Tensor, fake: Tensor) -> dict[str, Tensor]:
    """Both players' losses. Each reaches only its own player, so one backward pass serves both."""
    on_real, on_fake = discriminator(real), discriminator(fake.detach())
    fixed = {name: parameter.detach() for name, parameter in discriminator.named_parameters()}
    judged = torch.func.functional_call(discriminator, fixed, (fake,))
    return {
        "discriminator": least_squares(on_real, 1) + least_squares(on_fake, 0),
        "adversarial": least_squares(judged, 1),
        "feature_matching": feature_matching(on_real, judged),
    }
