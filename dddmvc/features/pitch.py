"""Pitch contours, and moving them from one voice's range to another's.

A contour is (..., T, 4, 2): for every 5 ms, F0 in Hz carried through the unvoiced gaps, and 1 or 0
for voiced.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dddmvc.audio.frames import PITCH_PER_FRAME

MID_HZ = 150.0
LOWEST_HZ, HIGHEST_HZ = 45.0, 900.0


def contour_of(f0: Tensor) -> Tensor:
    """(4T,) Hz with 0 for unvoiced -> a contour."""
    voiced = f0 > 0
    hz = torch.full_like(f0, MID_HZ)
    if voiced.any():
        known = voiced.nonzero()[:, 0]
        hz = torch.from_numpy(np.interp(np.arange(len(f0)), known.numpy(), f0[known].numpy()))
    return torch.stack([hz.float(), voiced.float()], -1).view(-1, PITCH_PER_FRAME, 2)


def with_hz(contour: Tensor, hz: Tensor) -> Tensor:
    """The contour's voicing with another F0."""
    return torch.stack([hz.clamp(LOWEST_HZ, HIGHEST_HZ), contour[..., 1]], -1)


def transpose(contour: Tensor, semitones: float) -> Tensor:
    return with_hz(contour, contour[..., 0] * 2 ** (semitones / 12))


def moments(contour: Tensor) -> tuple[float, float, float]:
    """Count, sum and sum of squares of the voiced F0. Add them to pool several utterances."""
    hz = contour[..., 0][contour[..., 1] > 0].double()
    return len(hz), float(hz.sum()), float(hz.square().sum())


def z_score(contour: Tensor, pooled: Sequence[float]) -> Tensor:
    """The VQ-VAE's input, (..., T, 4): voiced F0 standardised in Hz by `moments`, 0 elsewhere."""
    count, total, squares = pooled
    mean = total / max(count, 1)
    deviation = math.sqrt(max(squares / max(count, 1) - mean**2, 1.0))
    return (contour[..., 0] - mean) / deviation * contour[..., 1]


@dataclass(frozen=True)
class PitchRange:
    """The median and interquartile range of a voice's log F0."""

    median: float
    spread: float

    @classmethod
    def of(cls, contour: Tensor) -> PitchRange | None:
        """None if nothing is voiced."""
        log_hz = contour[..., 0][contour[..., 1] > 0].log().numpy()
        if not log_hz.size:
            return None
        low, median, high = np.percentile(log_hz, [25, 50, 75])
        return cls(float(median), float(high - low))

    @classmethod
    def mix(cls, weighted: Sequence[tuple[PitchRange, float]]) -> PitchRange:
        return cls(sum(r.median * w for r, w in weighted), sum(r.spread * w for r, w in weighted))


def move(contour: Tensor, target: PitchRange) -> Tensor:
    """Give a contour the target's median and, to within a factor of 1.5, its spread."""
    source = PitchRange.of(contour) or PitchRange(math.log(MID_HZ), target.spread)
    stretch = min(max((target.spread + 0.01) / (source.spread + 0.01), 1 / 1.5), 1.5)
    return with_hz(contour, ((contour[..., 0].log() - source.median) * stretch + target.median).exp())
