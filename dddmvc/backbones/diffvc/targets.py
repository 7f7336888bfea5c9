"""The average voice: each sound as the mean over speakers of how they say it."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dddmvc.backbones.base import Trainable
from dddmvc.backbones.batch import Batch, Speech
from dddmvc.features.mel import N_MELS
from dddmvc.networks.layers import masked_mean
from dddmvc.networks.registry import storable

SURVEY_FRAMES, _ITERATIONS, _LEAST_SPEAKERS = 200_000, 10, 5


class AverageVoice(Trainable):
    """Speech to the prior Z, (B, T, M), which is nobody's voice."""

    kind = "average_voice"
    needs_pitch = False

    def forward(self, speech: Speech) -> Tensor:
        raise NotImplementedError


@storable
class UnitTemplates(AverageVoice):
    """Looks Z up by k-means units of the content, so that no aligner is needed.

    Args:
        content_width: Channels of the content.
        units: Clusters.
        softness: Mix the templates by a softmax of the cosines over this. 0 takes the nearest.
    """

    def __init__(self, content_width: int = 1024, units: int = 100, softness: float = 0.0) -> None:
        super().__init__()
        self.softness = softness
        self.centres = nn.Buffer(torch.zeros(units, content_width))
        self.templates = nn.Buffer(torch.zeros(units, N_MELS))
        self.in_use = nn.Buffer(torch.zeros(units, dtype=torch.bool))

    def forward(self, speech: Speech) -> Tensor:
        with torch.autocast(speech.mel.device.type, enabled=False):
            cosines = (directions(speech) @ self.centres.T).masked_fill(~self.in_use, -torch.inf)
            if self.softness:
                return (cosines / self.softness).softmax(-1) @ self.templates
        return self.templates[_without_lone_frames(cosines.argmax(-1), speech.mask)]

    def survey(self, batches: Iterator[Batch]) -> None:
        if not self.in_use.any():
            self.fit(*gathered(batches, aligned=False))

    def fit(self, frames: Tensor, mel: Tensor, speakers: Tensor) -> None:
        """From (N, D) `directions`, and their (N, M) mel and (N,) speakers."""
        centres = frames[torch.linspace(0, len(frames) - 1, len(self.centres)).long()]
        for _ in range(_ITERATIONS):
            nearest = torch.cat([(some @ centres.T).argmax(1) for some in frames.split(10_000)])
            centres = F.normalize(centres.index_add(0, nearest, frames))
        templates, users = average_templates(nearest, mel, speakers, len(centres))
        self.centres.copy_(centres)
        self.templates.copy_(templates)
        self.in_use.copy_(users >= min(_LEAST_SPEAKERS, int(users.max())))  # The others would leak a voice.


def directions(speech: Speech) -> Tensor:
    """(B, T, D) content frames of unit length, less their item's mean, which holds much of the voice."""
    return F.normalize(speech.content - masked_mean(speech.content, speech.mask)[:, None], dim=-1)


def gathered(batches: Iterator[Batch], aligned: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Many frames' phones or else `directions`, with their mel and speakers, on the CPU."""
    rows, count = [], 0
    for batch in batches:
        speech = batch.hear(content=not aligned)[0].speech
        sounds = batch.tensors["phones"] if aligned else directions(speech)
        known = speech.mask & (sounds > 0) if aligned else speech.mask
        speakers = batch.tensors["speaker"][:, None].expand_as(known)
        rows.append([values[known].cpu() for values in (sounds, speech.mel, speakers)])
        if (count := count + int(known.sum())) >= SURVEY_FRAMES:
            break
    sounds, mel, speakers = map(torch.cat, zip(*rows, strict=True))
    return sounds, mel, speakers


def average_templates(labels: Tensor, mel: Tensor, speakers: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For each of `count` labels, the mean over speakers of their median mel, and how many use it."""
    pairs, order = (speakers * count + labels).sort(stable=True)
    pairs, sizes = pairs.unique_consecutive(return_counts=True)
    medians = torch.stack([own.median(0).values for own in mel[order].split(sizes.tolist())])
    users = (pairs % count).bincount(minlength=count)
    return mel.new_zeros(count, N_MELS).index_add(0, pairs % count, medians) / users.clamp(min=1)[
        :, None
    ], users


def _without_lone_frames(labels: Tensor, mask: Tensor) -> Tensor:
    """(B, T): a run of one frame joins the run before it."""
    before = torch.cat([labels[:, :1], labels[:, :-1]], 1)
    after = F.pad(labels.masked_fill(~mask, -1), (-1, 1), value=-1)
    return torch.where(labels != after, before, labels)
