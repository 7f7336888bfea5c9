"""New voices from old ones: a frequency warp and an equaliser, applied to power spectra."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dddmvc.features.mel import N_FFT

_BINS = N_FFT // 2 + 1
_KNEE = 0.6
_RIPPLES = 8


@dataclass(frozen=True)
class Disguise:
    """Scales pitch and formants by `ratio`, then each bin's power by `gains`."""

    ratio: float
    gains: Tensor

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Disguise":
        mel = np.log1p(np.linspace(0, 8000, _BINS) / 300)
        order = np.arange(1, _RIPPLES + 1)
        ripples = np.cos(np.pi * order[:, None] * mel / mel[-1])
        decibels = rng.normal(0, 2.5 / np.sqrt(order)) @ ripples
        return cls(math.exp(rng.uniform(-0.16, 0.16)), torch.from_numpy(10 ** (decibels / 10)).float())

    def __call__(self, power: Tensor) -> Tensor:
        """(T, bins) -> (T, bins). Above the resolved harmonics the warp eases off to keep 8 kHz."""
        top = _BINS - 1
        origin = np.interp(np.arange(_BINS), [0, _KNEE * top * self.ratio, top], [0, _KNEE * top, top])
        return power.gather(1, torch.from_numpy(origin.round()).long().expand_as(power)) * self.gains
