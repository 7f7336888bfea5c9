"""DiffVC: one diffusion from the average voice to the target's."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dddmvc.backbones.base import Backbone, noise_like
from dddmvc.backbones.batch import Batch, Speech
from dddmvc.backbones.diffvc.reference import ReferenceBlock
from dddmvc.backbones.diffvc.targets import AverageVoice
from dddmvc.common.errors import SettingError
from dddmvc.diffusion import sde
from dddmvc.diffusion.samplers import sample
from dddmvc.diffusion.sampling import Sampling
from dddmvc.networks.denoisers import Conditions, Denoiser
from dddmvc.networks.registry import storable
from dddmvc.networks.speaker import SpeakerEncoder, Style
from dddmvc.networks.unet import UNet


class Target(NamedTuple):
    """A voice: its style, and for the reference block the reference's (B, T, M) mel Y and average voice."""

    style: Style
    mel: Tensor
    prior: Tensor | None


@storable
class DiffVC(Backbone[Target]):
    """Args:
    denoiser: The score network.
    reference_block: Lets a U-Net read the reference's mel as well as S.
    preconditioned: The denoiser predicts a velocity, not the score.
    average_voice: Speech to Z. By default, the encoder that the `average_voice` stage trained.
    """

    stage = "diffvc"
    pretrained = ("average_voice",)

    def __init__(
        self,
        speaker_encoder: SpeakerEncoder,
        denoiser: Denoiser,
        reference_block: ReferenceBlock | None = None,
        preconditioned: bool = False,
        average_voice: AverageVoice | None = None,
        **sampling: Any,
    ) -> None:
        super().__init__(speaker_encoder, **sampling)
        if reference_block is not None and not isinstance(denoiser, UNet):
            raise SettingError(
                "the reference_block reads a U-Net's time vector, so the denoiser must be a UNet"
            )
        self.denoiser, self.reference_block = denoiser, reference_block
        self.preconditioned, self.average_voice = preconditioned, average_voice

    @property
    def needs_content(self) -> bool:  # type: ignore[override]
        return any(part is not None and part.needs_content for part in (self.denoiser, self.average_voice))

    @property
    def needs_pitch(self) -> bool:  # type: ignore[override]
        return self.average_voice is not None and self.average_voice.needs_pitch

    def style(self, reference: Speech) -> Target:
        prior = self.prior(reference) if self.reference_block is not None else None
        return Target(self.speaker_encoder(reference.as_reference), reference.mel, prior)

    def convert(self, speech: Speech, style: Target, how: Sampling, generator: torch.Generator) -> Tensor:
        prior = self.prior(speech)
        if how.steps == 0:
            return prior
        score = self.score(prior, style, speech.mask, speech.content)
        noise = noise_like(prior, how, generator)
        with self.autocast():
            return sample(score, prior[None], speech.mel, noise, how.steps, how.sampler)

    def survey(self, batches: Iterator[Batch]) -> None:
        if self.average_voice is not None and self.average_voice.needs_content:
            self.average_voice.survey(batches)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        crop, reference = (heard.speech for heard in batch.hear(self.needs_content))
        t, noise = batch.times(), batch.draw(torch.randn, *crop.mel.shape[1:])
        return {"diffusion": batch.mean(self.frame_loss(crop, self.style(reference), t, noise), crop.mask)}

    def frame_loss(self, speech: Speech, target: Target, t: Tensor, noise: Tensor) -> Tensor:
        """(B, T), at (B,) times and with (B, T, M) noise."""
        prior = self.prior(speech)
        score = self.score(prior, target, speech.mask, speech.content)
        return sde.score_matching_loss(score, speech.mel, prior[None], t, noise, self.preconditioned)

    @torch.no_grad()
    def prior(self, speech: Speech) -> Tensor:
        """Z, (B, T, M)."""
        assert self.average_voice is not None
        prior: Tensor = self.average_voice(speech) * speech.mask[..., None]
        return prior

    def prior_pictures(self, speech: Speech, style: Target) -> dict[str, Tensor]:
        return {"average_voice": self.prior(speech)}

    def score(self, prior: Tensor, target: Target, mask: Tensor, content: Tensor | None = None) -> sde.Score:
        def predict(states: Tensor, t: Tensor) -> Tensor:
            style = target.style._replace(vector=self.speaker_vector(target, t))
            given = Conditions(prior, prior, style, t, mask, content=content)
            score: Tensor = self.denoiser(states[0], given).float()
            return score * mask[..., None]

        return sde.preconditioned(predict, prior[None]) if self.preconditioned else predict

    def speaker_vector(self, target: Target, t: Tensor) -> Tensor:
        """[ρ; S], where ρ is read from the reference as it would be at times t, without noise."""
        if self.reference_block is None:
            return target.style.vector
        assert isinstance(self.denoiser, UNet)
        assert target.prior is not None
        drifted = torch.lerp(target.prior, target.mel, sde.gamma(t)[:, None, None])
        rho = self.reference_block(drifted, target.style.mask, self.denoiser.time_vector(t))
        return torch.cat([rho, target.style.vector], 1)
