"""DDDM: a speaker encoder, two priors and two denoisers."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.diffusion import sde
from dddmvc.diffusion.samplers import SamplerName, sample
from dddmvc.errors import SettingError, require_range
from dddmvc.networks.calibration import Calibration
from dddmvc.networks.denoisers import Conditions, Denoiser
from dddmvc.networks.priors import Prior, Speech
from dddmvc.networks.registry import storable
from dddmvc.networks.restorer import Restorer
from dddmvc.networks.speaker import Reference, SpeakerEncoder, Style

Fields = TypeVar("Fields", Speech, Style)


@dataclass(frozen=True)
class Sampling:
    """How priors become the final mel.

    Attributes:
        steps: Solver steps. With 0 the result is the sum of the priors.
        sampler: `ml` (maximum likelihood), `em` (Euler-Maruyama) or `pf` (probability flow).
        temperature: Scales all the noise. The paper's is 1.
        guidance: Steps away from what the denoisers predict for mixed-up priors, which is a more
            average voice. It needs denoisers that are told of mixup.
        pause_db: How far to turn down the room noise that is copied into pauses.
    """

    steps: int
    sampler: SamplerName
    temperature: float
    guidance: float
    pause_db: float

    def __post_init__(self) -> None:
        require_range("number of steps", self.steps, 0, 1000)
        require_range("temperature", self.temperature, 0, 2)
        require_range("guidance", self.guidance, 0, 10)
        require_range("attenuation of pauses", self.pause_db, 0, 60)

    def changed(self, **settings: Any) -> "Sampling":
        """A copy with those of the settings that are not None."""
        return replace(self, **{name: value for name, value in settings.items() if value is not None})


@storable
class DDDM(nn.Module):
    """Args:
    speaker_encoder: Reference speech to style.
    source_prior: Pitch and style to Z_src.
    filter_prior: Content and style to Z_ftr.
    source_denoiser: The source branch's. With None, one branch starts from the priors' sum.
    filter_denoiser: The filter branch's.
    calibration: Corrects the priors by their error on the reference.
    preconditioned: The denoisers predict a velocity, not the score. They are then trained on
        that velocity's error, which does not reach the priors.
    steps: Default for `Sampling`.
    sampler: Default for `Sampling`.
    temperature: Default for `Sampling`.
    guidance: Default for `Sampling`.
    pause_db: Default for `Sampling`.
    restorer: Cleans the reference before anything else reads it.
    """

    def __init__(
        self,
        speaker_encoder: SpeakerEncoder,
        source_prior: Prior,
        filter_prior: Prior,
        source_denoiser: Denoiser | None,
        filter_denoiser: Denoiser,
        calibration: Calibration | None = None,
        preconditioned: bool = False,
        steps: int = 6,
        sampler: SamplerName = "ml",
        temperature: float = 1.0,
        guidance: float = 0.0,
        pause_db: float = 0.0,
        restorer: Restorer | None = None,
    ) -> None:
        super().__init__()
        self.speaker_encoder = speaker_encoder
        self.source_prior, self.filter_prior = source_prior, filter_prior
        self.source_denoiser, self.filter_denoiser = source_denoiser, filter_denoiser
        self.calibration, self.preconditioned = calibration, preconditioned
        self.restorer = restorer
        self.sampling = Sampling(steps, sampler, temperature, guidance, pause_db)

    @property
    def denoisers(self) -> list[Denoiser]:
        return [denoiser for denoiser in (self.source_denoiser, self.filter_denoiser) if denoiser is not None]

    def check(self, how: Sampling) -> None:
        if how.guidance and not any(denoiser.told_of_mixup for denoiser in self.denoisers):
            raise SettingError(f"guidance is {how.guidance}, but it does nothing with this model's denoisers")

    def restored(self, mel: Tensor, reference: Speech, floor: Tensor | None = None) -> Tensor:
        """A reference's (B, T, M) mel with the (B,) noise floors, or by default clean."""
        restored: Tensor = (
            self.restorer(mel, reference.content, reference.mask, floor) if self.restorer else mel
        )
        return restored

    def style(
        self, mel: Tensor, reference: Speech, calibrate_every: int = 1, floor: Tensor | None = None
    ) -> Style:
        """The voices of references, given with their `restored` mels. Training calibrates only some."""
        style: Style = self.speaker_encoder(Reference(mel, reference.content, reference.mask))
        if self.restorer is not None:
            style = style._replace(vector=self.restorer.asking(style.vector, floor))
        if self.calibration is None:
            return style
        some = slice(None, None, calibrate_every)
        priors, hidden = self._estimates(take(reference, some), take(style, some))
        solved = self.calibration.fit(hidden, mel[some] - priors.sum(0), reference.mask[some])
        readout = solved.new_zeros(len(mel), *solved.shape[1:])
        readout[some] = solved
        return style._replace(readout=readout)

    def priors(self, speech: Speech, style: Style) -> Tensor:
        """Z_src and Z_ftr, as (2, B, T, M)."""
        priors, hidden = self._estimates(speech, style)
        if self.calibration is not None and style.readout is not None:
            priors = priors + self.calibration(hidden, style.readout)
        return priors * speech.mask[..., None]

    def convert(
        self,
        priors: Tensor,
        mel: Tensor,
        style: Style,
        speech: Speech,
        how: Sampling,
        generator: torch.Generator,
    ) -> Tensor:
        """Refine the priors into a (B, T, M) mel. Noise comes from the CPU, so devices agree."""
        self.check(how)
        if how.steps == 0:
            return priors.sum(0)

        def noise() -> Tensor:
            return how.temperature * torch.randn(mel.shape, generator=generator).to(mel.device)

        branches = self._branches(priors)
        plain, flagged = (
            self.score(branches, style, speech.mask, mixed, speech.content) for mixed in (False, True)
        )

        def guided(states: Tensor, t: Tensor) -> Tensor:
            score = plain(states, t)
            return score + how.guidance * (score - flagged(states, t)) if how.guidance else score

        return sample(guided, branches, mel, noise, how.steps, how.sampler)

    def score(
        self,
        branches: Tensor,
        style: Style,
        mask: Tensor,
        mixed: Tensor | bool = False,
        content: Tensor | None = None,
    ) -> sde.Score:
        """The sum of the denoisers, as a function of state and time."""
        total = branches.sum(0)
        flags = torch.as_tensor(mixed, device=mask.device).expand(len(mask))

        def predict(states: Tensor, t: Tensor) -> Tensor:
            shares = [
                denoiser(state, Conditions(prior, total, style, t, mask, flags, content)).float()
                for denoiser, prior, state in zip(self.denoisers, branches, states, strict=True)
            ]
            return torch.stack(shares).sum(0) * mask[..., None]

        return sde.preconditioned(predict, branches) if self.preconditioned else predict

    def errors(
        self, mel: Tensor, speech: Speech, style: Style, partners: Tensor, t: Tensor, noise: Tensor
    ) -> dict[str, Tensor]:
        """The two training losses for each frame, (B, T). Average them over the mask.

        Prior mixup: item i is diffused towards priors made with the style of item `partners[i]`,
        while the denoisers are given its own, so that they learn to put the voice right.
        `partners` may be shorter than the batch. The items past its end keep their own priors.
        """
        priors = self.priors(speech, style)
        count, items = len(partners), len(mel)
        is_mixed = F.pad(partners != torch.arange(count, device=partners.device), (0, items - count))
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.preconditioned):
            swapped = [self.priors(take(speech, slice(count)), take(style, partners))] if count else []
            mixed = torch.cat([*swapped, priors[:, count:]], 1)
        branches = self._branches(mixed)
        error = sde.noise_error(
            self.score(branches, style, speech.mask, is_mixed, speech.content), mel, branches, t, noise
        )
        if self.preconditioned:
            error = error / sde.gamma(t)[:, None, None]
        return {"diffusion": error.square().mean(-1), "prior": (mel - priors.sum(0)).abs().mean(-1)}

    def _estimates(self, speech: Speech, style: Style) -> tuple[Tensor, list[Tensor]]:
        source, filter_ = self.source_prior(speech, style), self.filter_prior(speech, style)
        return torch.stack([source.mel, filter_.mel]).float(), [source.hidden, filter_.hidden]

    def _branches(self, priors: Tensor) -> Tensor:
        return priors.sum(0, keepdim=True) if self.source_denoiser is None else priors


def take(fields: Fields, items: Tensor | slice) -> Fields:
    taken: list[Any] = [None if field is None else field[items] for field in fields]
    return type(fields)(*taken)
