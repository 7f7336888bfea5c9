"""DDDM: a speaker encoder, two priors and two denoisers."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from dddmvc.backbones.base import Backbone, noise_like
from dddmvc.backbones.batch import Batch, Speech, take
from dddmvc.backbones.dddm.adaptation import fit_priors
from dddmvc.backbones.dddm.calibration import Calibration
from dddmvc.backbones.dddm.contrast import contrast
from dddmvc.backbones.dddm.exemplars import exemplars
from dddmvc.backbones.dddm.priors import Attributes, Prior
from dddmvc.backbones.dddm.restorer import Restorer
from dddmvc.backbones.dddm.self_conversion import self_converted
from dddmvc.backbones.dddm.vqvae import PitchVQVAE
from dddmvc.common.errors import SettingError
from dddmvc.diffusion import sde
from dddmvc.diffusion.samplers import sample
from dddmvc.diffusion.sampling import Sampling
from dddmvc.networks.denoisers import Conditions, Denoiser
from dddmvc.networks.registry import storable
from dddmvc.networks.speaker import Reference, SpeakerEncoder, Style


@storable
class DDDM(Backbone[Style]):
    """Args:
    source_prior: Pitch and style to Z_src.
    filter_prior: Content and style to Z_ftr.
    source_denoiser: The source branch's. With None, one branch starts from the priors' sum.
    filter_denoiser: The filter branch's.
    calibration: Corrects the priors by their error on the reference.
    preconditioned: The denoisers predict a velocity, not the score. They are then trained on
        that velocity's error, which does not reach the priors.
    restorer: Cleans the reference before anything else reads it, and the source before the encoder does.
    pitch: Turns F0 into codes. By default, the one that the `pitch` stage trained.
    exemplar_share: When converting, this share of each content frame is taken from its nearest in the
        reference. More gives a closer voice, and loses words.
    contrast: When converting, the priors step this much further away from those in the source's voice.
    """

    stage = "dddm"
    pretrained = ("pitch",)
    additions = (*Backbone.additions, "calibration.", "restorer.")

    def __init__(
        self,
        speaker_encoder: SpeakerEncoder,
        source_prior: Prior,
        filter_prior: Prior,
        *,
        source_denoiser: Denoiser | None = None,
        filter_denoiser: Denoiser,
        calibration: Calibration | None = None,
        preconditioned: bool = False,
        restorer: Restorer | None = None,
        pitch: PitchVQVAE | None = None,
        exemplar_share: float = 0.0,
        contrast: float = 0.0,
        **sampling: Any,
    ) -> None:
        super().__init__(speaker_encoder, **sampling)
        self.source_prior, self.filter_prior = source_prior, filter_prior
        self.source_denoiser, self.filter_denoiser = source_denoiser, filter_denoiser
        self.calibration, self.preconditioned = calibration, preconditioned
        self.restorer, self.pitch = restorer, pitch
        self.exemplar_share, self.contrast = exemplar_share, contrast
        self.needs_pitch = source_prior.needs_pitch
        self.guides = any(denoiser.told_of_mixup for denoiser in self.denoisers)

    def cleaned(self, wave: Tensor) -> Tensor:
        return wave if self.restorer is None else self.restorer.cleaned(wave)

    def style(self, reference: Speech) -> Style:
        return self.style_of(self._restored(reference), self.attributes(reference), wave=reference.wave)

    def convert(self, speech: Speech, style: Style, how: Sampling, generator: torch.Generator) -> Tensor:
        own = (
            self._encoded(speech._replace(mel=self._restored(speech)).as_reference) if self.contrast else None
        )
        if self.exemplar_share:
            nearest = exemplars(speech.content, style.content)
            speech = speech._replace(content=speech.content.lerp(nearest, self.exemplar_share))
        said = self.attributes(speech)
        priors = self.priors(said, style)
        if own is not None:
            priors[1] += self.contrast * contrast(priors.sum(0), self.priors(said, own).sum(0), speech.mel)
        if how.steps == 0:
            return priors.sum(0)
        branches = self._branches(priors)
        score = self._guided(branches, style, speech, how.guidance)
        with self.autocast():
            return sample(
                score, branches, speech.mel, noise_like(speech.mel, how, generator), how.steps, how.sampler
            )

    def losses(
        self,
        batch: Batch,
        mixup: float = 0.5,
        calibrate_every: int = 1,
        damage: float = 0.0,
        self_conversion: bool = False,
        content_dropout: float = 0.0,
    ) -> dict[str, Tensor]:
        """Args:
        mixup: The share of items whose priors are made with another item's style.
        calibrate_every: Calibrate one item in so many, since each costs a pass over its reference.
        damage: The share of references, and of crops, that are heard through noise, a room or a
            narrow band. The target stays as it was. Cached content follows `cropping.damage` instead.
        self_conversion: Hide the crop's voice from the content by the network's own conversion of it to
            another item's voice, not by the paper's random perturbation.
        content_dropout: Of the crop's content features.
        """
        self._check_training(batch, mixup, damage, self_conversion)
        crop, reference = batch.hear(perturbed=not self_conversion, damaged=damage)
        said = self.attributes(crop.speech)
        known = said if reference is crop else self.attributes(reference.speech)
        restored = self._restored(reference.speech, batch.tensors.get("reference_floor"))
        every, floor = calibrate_every if self.training else 1, batch.tensors.get("floor")
        style = self.style_of(restored.detach(), known, every, floor, reference.speech.wave)
        if self_conversion:
            said = said._replace(content=self_converted(self.priors, crop, said, style, batch))
        if self.training and content_dropout:
            kept = batch.draw(torch.rand, *said.content.shape[1:]) >= content_dropout
            said = said._replace(content=said.content * kept)

        drawn = _partners(batch, mixup), batch.times(), batch.draw(torch.randn, *crop.mel.shape[1:])
        by_frame = self.frame_losses(crop.mel, said, style, *drawn)
        terms = {name: batch.mean(values, said.mask) for name, values in by_frame.items()}
        if self.restorer is not None:
            terms["restorer"] = batch.mean((restored - reference.mel).abs().mean(-1), known.mask)
        return terms

    def frame_losses(
        self, mel: Tensor, said: Attributes, style: Style, partners: Tensor, t: Tensor, noise: Tensor
    ) -> dict[str, Tensor]:
        """The paper's two losses for each frame, (B, T).

        Prior mixup: item i is diffused towards priors made with the style of item `partners[i]`,
        while the denoisers are given its own, so that they learn to put the voice right.
        `partners` may be shorter than the batch. The items past its end keep their own priors.
        """
        priors = self.priors(said, style)
        count, items = len(partners), len(mel)
        is_mixed = F.pad(partners != torch.arange(count, device=partners.device), (0, items - count))
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.preconditioned):
            swapped = [self.priors(take(said, slice(count)), take(style, partners))] if count else []
            mixed = torch.cat([*swapped, priors[:, count:]], 1)
        branches = self._branches(mixed)
        score = self.score(branches, style, said.mask, is_mixed, said.content)
        return {
            "diffusion": sde.score_matching_loss(score, mel, branches, t, noise, self.preconditioned),
            "prior": (mel - priors.sum(0)).abs().mean(-1),
        }

    def attributes(self, speech: Speech) -> Attributes:
        assert self.pitch is not None
        return Attributes(speech.content, self.pitch(speech.pitch, speech.mask), speech.contour, speech.mask)

    def style_of(
        self,
        mel: Tensor,
        reference: Attributes,
        calibrate_every: int = 1,
        floor: Tensor | None = None,
        wave: Tensor | None = None,
    ) -> Style:
        """The voices of references, given their restored (B, T, M) mels. Training calibrates only some."""
        style = self._encoded(Reference(mel, reference.content, reference.mask, wave), floor)
        if self.calibration is None:
            return style
        some = slice(None, None, calibrate_every)
        priors, hidden = self._uncalibrated(take(reference, some), take(style, some))
        solved = self.calibration.fit(hidden, mel[some] - priors.sum(0), reference.mask[some])
        readout = solved.new_zeros(len(mel), *solved.shape[1:])
        readout[some] = solved
        return style._replace(readout=readout)

    def priors(self, said: Attributes, style: Style) -> Tensor:
        """Z_src and Z_ftr, as (2, B, T, M)."""
        priors, hidden = self._uncalibrated(said, style)
        if self.calibration is not None and style.readout is not None:
            priors = priors + self.calibration(hidden, style.readout)
        return priors * said.mask[..., None]

    def score(
        self,
        branches: Tensor,
        style: Style,
        mask: Tensor,
        mixed: Tensor | bool = False,
        content: Tensor | None = None,
    ) -> sde.Score:
        """The sum of the denoisers, as a function of state and time. `branches` are their priors."""
        total = branches.sum(0)
        flags = torch.as_tensor(mixed, device=mask.device).expand(len(mask))
        denoisers = [d for d in (self.source_denoiser, self.filter_denoiser) if d is not None]

        def predict(states: Tensor, t: Tensor) -> Tensor:
            scores = [
                denoiser(state, Conditions(prior, total, style, t, mask, flags, content)).float()
                for denoiser, prior, state in zip(denoisers, branches, states, strict=True)
            ]
            return torch.stack(scores).sum(0) * mask[..., None]

        return sde.preconditioned(predict, branches) if self.preconditioned else predict

    def prior_pictures(self, speech: Speech, style: Style) -> dict[str, Tensor]:
        source, filter_ = self.priors(self.attributes(speech), style)
        return {"source_prior": source, "filter_prior": filter_}

    def adaptable(self) -> dict[str, Tensor]:
        return {name: parameter for name, parameter in self.named_parameters() if "_prior." in name}

    def adapt(self, reference: Speech, style: Style) -> dict[str, Tensor]:
        tuned = self.adapted({})
        mel, said = self._restored(reference), self.attributes(reference)
        fit_priors(tuned.priors, [*tuned.adaptable().values()], mel, said, style, self.autocast)
        return {name: p.detach() - self.get_parameter(name) for name, p in tuned.adaptable().items()}

    def _guided(self, branches: Tensor, style: Style, speech: Speech, guidance: float) -> sde.Score:
        """The score, stepped away from the one for mixed-up priors. Both come from one doubled batch."""
        if not guidance:
            return self.score(branches, style, speech.mask, False, speech.content)
        places = torch.arange(2 * len(speech.mask), device=branches.device)
        twice, mixed = places % len(speech.mask), places >= len(speech.mask)
        both = self.score(
            branches[:, twice], take(style, twice), speech.mask[twice], mixed, speech.content[twice]
        )

        def guided(states: Tensor, t: Tensor) -> Tensor:
            plain, flagged = both(states[:, twice], t[twice]).chunk(2)
            return plain + guidance * (plain - flagged)

        return guided

    def _restored(self, reference: Speech, floor: Tensor | None = None) -> Tensor:
        """A reference's (B, T, M) mel with the (B,) noise floors, or by default clean."""
        if self.restorer is None:
            return reference.mel
        restored: Tensor = self.restorer(reference.mel, reference.content, reference.mask, floor)
        return restored

    def _encoded(self, reference: Reference, floor: Tensor | None = None) -> Style:
        style: Style = self.speaker_encoder(reference)
        if self.restorer is None:
            return style
        return style._replace(vector=self.restorer.asking(style.vector, floor))

    def _uncalibrated(self, said: Attributes, style: Style) -> tuple[Tensor, list[Tensor]]:
        source, filter_ = self.source_prior(said, style), self.filter_prior(said, style)
        return torch.stack([source.mel, filter_.mel]).float(), [source.hidden, filter_.hidden]

    def _branches(self, priors: Tensor) -> Tensor:
        return priors.sum(0, keepdim=True) if self.source_denoiser is None else priors

    def _check_training(self, batch: Batch, mixup: float, damage: float, self_conversion: bool) -> None:
        if self.sampling.guidance and not mixup:
            raise SettingError("guidance steers away from mixed-up priors, so with mixup 0 it must be 0 too")
        apart = {"calibration": self.calibration, "restorer": self.restorer}
        for name, used in (apart | {"damage": damage, "self_conversion": self_conversion}).items():
            if used:
                batch.require(name, reference=True, uncached=name == "self_conversion")


def _partners(batch: Batch, mixup: float) -> Tensor:
    """A batch is in random order, so mixing up its first items is fair, and keeps every shape fixed."""
    mask = batch.tensors["mask"]
    count = math.ceil(mixup * len(mask))
    mixed = batch.draw(torch.rand) * count < mixup * len(mask)
    own = torch.arange(len(mask), device=mask.device)
    return torch.where(mixed, batch.draw(torch.rand).argsort(), own)[:count]
