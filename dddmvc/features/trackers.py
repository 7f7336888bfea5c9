"""F0 trackers. Each takes (L,) samples and gives L / 80 values in Hz, with 0 for unvoiced."""

import warnings
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dddmvc.audio.frames import HOP, PITCH_HOP, PITCH_PER_FRAME, SAMPLE_RATE, chunks
from dddmvc.features.settings import PitchTracker


def track(wave: Tensor, tracker: PitchTracker) -> Tensor:
    """The F0 of a wave of any length, ten seconds at a time, which bounds the memory it keeps."""
    run = {"swiftf0": swiftf0, "yaapt": yaapt}[tracker]
    parts = chunks(len(wave) // HOP, 500, 16)
    return torch.cat([run(wave[part.scaled().read])[part.scaled(PITCH_PER_FRAME).keep] for part in parts])


def yaapt(wave: Tensor) -> Tensor:
    """YAAPT with DDDM-VC's settings."""
    from amfm_decompy import basic_tools, pYAAPT

    signal = basic_tools.SignalObj(np.pad(wave.double().numpy(), HOP // 2), SAMPLE_RATE)
    settings = {"frame_length": 20, "frame_space": 5, "nccf_thresh1": 0.25, "tda_frame_length": 25}
    try:
        with warnings.catch_warnings(action="ignore"):  # It divides by zero in every pause.
            return torch.from_numpy(pYAAPT.yaapt(signal, **settings).samp_values).float()
    except IndexError, ValueError:
        warnings.warn("YAAPT found no pitch in a clip; it is taken as unvoiced", stacklevel=2)
        return torch.zeros(len(wave) // PITCH_HOP)


def swiftf0(wave: Tensor) -> Tensor:
    """SwiftF0's 16 ms estimates, sharpened to 5 ms by the harmonics' instantaneous frequency."""
    found = _swiftf0_model().detect(wave.numpy(), SAMPLE_RATE, fmin=50, fmax=700)
    times = np.arange(len(wave) // PITCH_HOP) * PITCH_HOP / SAMPLE_RATE
    voiced = torch.from_numpy(np.interp(times, found.timestamps, found.confidence) >= 0.5)
    f0 = torch.zeros(len(times))
    if voiced.any():
        sure = found.confidence >= 0.5
        coarse = np.interp(times, found.timestamps[sure], found.pitch_hz[sure])
        windows = F.pad(wave, (_WINDOW // 2, _WINDOW // 2 - 1)).unfold(0, _WINDOW, PITCH_HOP)
        f0[voiced] = _sharpen(windows[voiced], torch.from_numpy(coarse).float()[voiced])
    return f0


_WINDOW = 1024


@cache
def _swiftf0_model() -> Any:
    from swift_f0 import SwiftF0

    return SwiftF0(threads=1, spin=False)


def _sharpen(windows: Tensor, f0: Tensor, harmonics: int = 6, periods: float = 4.0) -> Tensor:
    """Frequency reassignment (Auger and Flandrin, 1995) at the first harmonics of each window."""
    span = (periods * SAMPLE_RATE / f0).clamp(max=_WINDOW)[:, None]
    angle = (2 * torch.pi * (torch.arange(_WINDOW) - _WINDOW // 2) / span).clamp(-torch.pi, torch.pi)
    order = torch.arange(1, harmonics + 1)
    bins = (f0[:, None] * order * _WINDOW / SAMPLE_RATE).round().long()
    plain = torch.fft.rfft(windows * (1 + angle.cos())).gather(1, bins)
    sloped = torch.fft.rfft(windows * angle.sin()).gather(1, bins)
    weight = plain.abs() + 1e-9
    hz = SAMPLE_RATE * (bins / _WINDOW + (sloped * plain.conj()).imag / weight.square() / span)
    estimates = (hz / order).clamp(0.9 * f0[:, None], 1.1 * f0[:, None])
    sharpened: Tensor = (estimates * weight * order).sum(1) / (weight * order).sum(1)
    return sharpened
