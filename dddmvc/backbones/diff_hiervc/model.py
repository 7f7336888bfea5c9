"""Diff-HierVC: one diffusion for the pitch, then one for the mel."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from dddmvc.backbones.base import Backbone, noise_like
from dddmvc.backbones.batch import Batch, Speech
from dddmvc.backbones.diff_hiervc.diff_pitch import DiffPitch, log_pitch, pitch_mask
from dddmvc.backbones.diff_hiervc.diff_voice import BAND_BINS, BANDS, DiffVoice, visible_bins
from dddmvc.diffusion.samplers import sample
from dddmvc.diffusion.sampling import Sampling
from dddmvc.features.mel import N_MELS
from dddmvc.features.pitch import contour_of, with_hz
from dddmvc.networks.registry import storable
from dddmvc.networks.speaker import SpeakerEncoder, Style


@storable
class DiffHierVC(Backbone[Style]):
    """Args:
    diff_pitch: Generates F0.
    diff_voice: Generates the mel.
    normalise_content: Give each content frame zero mean and unit variance, as Whisper's need.
    """

    stage = "diff-hiervc"
    needs_pitch = generates_pitch = True

    def __init__(
        self,
        speaker_encoder: SpeakerEncoder,
        diff_pitch: DiffPitch,
        diff_voice: DiffVoice,
        normalise_content: bool = False,
        **sampling: Any,
    ) -> None:
        super().__init__(speaker_encoder, **sampling)
        self.diff_pitch, self.diff_voice, self.normalise_content = diff_pitch, diff_voice, normalise_content

    def style(self, reference: Speech) -> Style:
        style: Style = self.speaker_encoder(reference.as_reference)
        return style

    def generate_pitch(
        self, speech: Speech, style: Style, how: Sampling, generator: torch.Generator
    ) -> Tensor:
        pitch = self.sample_pitch(speech, style, how, noise_like(log_pitch(speech.contour), how, generator))
        hz = with_hz(speech.contour, pitch.expm1().view_as(speech.pitch))[..., 0] * speech.contour[..., 1]
        return torch.stack([contour_of(f0.flatten()) for f0 in hz.cpu()]).to(hz.device)

    def convert(self, speech: Speech, style: Style, how: Sampling, generator: torch.Generator) -> Tensor:
        return self.sample_mel(
            speech, log_pitch(speech.contour), style, how, noise_like(speech.mel, how, generator)
        )

    def sample_pitch(
        self, speech: Speech, style: Style, how: Sampling, noise: Callable[[], Tensor]
    ) -> Tensor:
        """p, (B, 4T, 1), with the source's voicing."""
        source = log_pitch(speech.contour)
        pitch, hidden = self.diff_pitch(self._normalised(speech), style.vector)
        if how.steps:
            score = self.diff_pitch.score(pitch, hidden, style.vector, speech.mask)
            pitch = sample(score, pitch[None], source, noise, self.diff_pitch.steps, "ml")
        return torch.where(source > 0, pitch, 0)

    def sample_mel(
        self, speech: Speech, pitch: Tensor, style: Style, how: Sampling, noise: Callable[[], Tensor]
    ) -> Tensor:
        """(B, T, M), given p."""
        speech = self._normalised(speech)
        prior: Tensor = self.diff_voice(speech, pitch, style.vector).sum(0)
        if how.steps == 0:
            return prior
        with self.autocast():
            score = self.diff_voice.score(prior, style, speech.mask, speech.content)
            return sample(score, prior[None], speech.mel, noise, how.steps, how.sampler)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        crop, reference = (heard.speech for heard in batch.hear(perturbed=True))
        speech, style, mask = self._normalised(crop), self.style(reference), crop.mask
        pitch = log_pitch(crop.contour)
        starts = torch.randint(
            N_MELS - BAND_BINS + 1, (BANDS,), generator=batch.generator, device=mask.device
        )
        of_pitch = self.diff_pitch.losses(
            speech, style.vector, batch.times(), batch.draw(torch.randn, *pitch.shape[1:])
        )
        drawn = batch.times(), batch.draw(torch.randn, *crop.mel.shape[1:]), visible_bins(starts)
        of_mel = self.diff_voice.losses(speech, pitch, style, *drawn)
        terms = {name: batch.mean(values, pitch_mask(mask)) for name, values in of_pitch.items()}
        return terms | {name: batch.mean(values, mask) for name, values in of_mel.items()}

    def prior_pictures(self, speech: Speech, style: Style) -> dict[str, Tensor]:
        source, filter_ = self.diff_voice(self._normalised(speech), log_pitch(speech.contour), style.vector)
        return {"source_prior": source, "filter_prior": filter_}

    def _normalised(self, speech: Speech) -> Speech:
        content = speech.content
        return (
            speech._replace(content=F.layer_norm(content, content.shape[-1:]))
            if self.normalise_content
            else speech
        )
