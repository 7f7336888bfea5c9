"""The sounds of a listening test: equally loud, and with an anchor."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.audio.level import PEAK
from dddmvc.evaluation.judges import at_least

LOUDNESS = -26.0
_SIZE, _HOP, _CUTOFF = 512, 128, 3500


def anchor(wave: Tensor) -> Tensor:
    """MUSHRA's 3.5 kHz low-pass, with the phase thrown away too: dull speech still sounds human."""
    window = torch.hann_window(_SIZE)
    spectrum = torch.stft(wave, _SIZE, _HOP, window=window, pad_mode="constant", return_complex=True).abs()
    spectrum[_CUTOFF * _SIZE // SAMPLE_RATE :] = 0
    spectrum[1::2] *= -1  # A pulse in the middle of each window.
    return torch.istft(spectrum.to(torch.complex64), _SIZE, _HOP, window=window, length=len(wave))


def equally_loud(waves: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """All at `LOUDNESS` in LUFS, or all lower alike if one would clip. Silence stays silent."""
    levelled = {name: _at_loudness(wave) for name, wave in waves.items()}
    peak = max(PEAK, *(float(wave.abs().max()) for wave in levelled.values()))
    return {name: wave * (PEAK / peak) for name, wave in levelled.items()}


def _at_loudness(wave: Tensor) -> Tensor:
    from torchaudio.functional import loudness

    wave = wave / (4 * wave.abs().max() + 1e-9)  # The meter's filters clip at full scale.
    measured = float(loudness(at_least(wave, 0.5)[None], SAMPLE_RATE))
    return wave * math.pow(10, (LOUDNESS - measured) / 20) if math.isfinite(measured) else wave
