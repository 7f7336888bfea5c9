"""NANSY-style perturbation: random equaliser, formant shift and pitch shift.

It hides the speaker from the content encoder, so that the voice has to come from the style.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.features.mel import N_FFT, istft, stft

PEAKS = 8
LPC_ORDER = 32
DRAWS = 2 * PEAKS + 6
_TINY = 1e-7


class Perturbation(NamedTuple):
    """Per item: Q of 8 peaks, low-pass and high-pass; the peaks' gains; the two ratios."""

    q: Tensor
    gain_db: Tensor
    formant_ratio: Tensor
    pitch_ratio: Tensor

    @classmethod
    def from_uniform(cls, u: Tensor) -> Perturbation:
        """The training distribution, from (B, DRAWS) numbers uniform on [0, 1)."""
        q, gain, size, flip = u.double().split([PEAKS + 2, PEAKS, 2, 2], 1)
        ratios = (1 + size * _constant(u.device, 0.4, 1.0)) ** torch.where(flip < 0.5, 1, -1)
        return cls(2 * 2.5**q, 24 * gain - 12, ratios[:, 0], ratios[:, 1])


def perturb(wave: Tensor, how: Perturbation) -> Tensor:
    """(B, L) -> (B, L) with the same peak. It runs in float64, without which the LPC is ill-conditioned."""
    spectrum = stft(wave.double()) * _equaliser(how.q, how.gain_db)[:, None]
    envelope = _lpc_envelope(spectrum.abs())
    excitation = spectrum / (envelope + _TINY)
    magnitude, phase = (_stretch(x, how.pitch_ratio) for x in (excitation.abs(), excitation.angle()))
    result = istft(_stretch(envelope, how.formant_ratio) * torch.polar(magnitude, phase))
    peak = result.abs().amax(1, keepdim=True).clamp(min=_TINY)
    result = (result / peak).to(wave.dtype) * wave.abs().amax(1, keepdim=True)
    return torch.where(result.isfinite().all(1, keepdim=True), result, wave)


@cache
def _constant(device: torch.device, *values: float) -> Tensor:
    """Copied to the device once, since each copy waits for it."""
    return torch.tensor(values, dtype=torch.float64, device=device)


def _equaliser(q: Tensor, gain_db: Tensor) -> Tensor:
    """(B, bins) response of the ten biquads."""
    hz = _constant(q.device, *(60 * (10_000 / 60) ** (j / (PEAKS - 1)) for j in range(PEAKS)), 60, 10_000)
    omega = 2 * torch.pi * hz / SAMPLE_RATE
    alpha, cos = omega.sin() / (2 * q), omega.cos().expand_as(q)
    gain = torch.cat([10 ** (gain_db / 40), torch.ones_like(q[:, PEAKS:])], 1)
    denominator = torch.stack([1 + alpha / gain, -2 * cos, 1 - alpha / gain], -1)
    numerator = torch.stack([1 + alpha * gain, -2 * cos, 1 - alpha * gain], -1)
    numerator[:, PEAKS] = (1 - cos[:, PEAKS, None]) / 2 * _constant(q.device, 1, 2, 1)
    numerator[:, PEAKS + 1] = (1 + cos[:, PEAKS + 1, None]) / 2 * _constant(q.device, 1, -2, 1)
    response: Tensor = torch.fft.rfft(numerator, N_FFT) / torch.fft.rfft(denominator, N_FFT)
    return response.prod(1)


def _lpc_envelope(magnitude: Tensor) -> Tensor:
    """The all-pole envelope of each frame, by Levinson-Durbin."""
    power = (magnitude / magnitude.mean(-1, keepdim=True).clamp(min=_TINY)).square()
    lags = torch.fft.irfft(power)[..., : LPC_ORDER + 1]
    filter_, error = torch.ones_like(lags[..., :1]), lags[..., :1]
    for order in range(1, LPC_ORDER + 1):
        residue = (filter_ * lags[..., 1 : order + 1].flip(-1)).sum(-1, keepdim=True)
        reflection = -residue / error.clamp(min=_TINY)
        filter_ = torch.cat([filter_, torch.zeros_like(error)], -1)
        filter_ = filter_ + reflection * filter_.flip(-1)
        error = error * (1 - reflection.square())
    response = torch.fft.rfft(filter_, N_FFT).abs()
    return 1 / torch.where(response < _TINY, 1, response)


def _stretch(values: Tensor, ratio: Tensor) -> Tensor:
    """Stretch (B, T, bins) along frequency by each item's ratio, cropping or zero-filling."""
    bins = values.shape[-1]
    index, ratio = torch.arange(bins, device=values.device), ratio[:, None, None]
    position = ((index + 0.5) / ratio - 0.5).clamp(0, bins - 1)
    below = position.long()
    left, right = (values.gather(-1, i.expand_as(values)) for i in (below, (below + 1).clamp(max=bins - 1)))
    return torch.lerp(left, right, position - below) * (index < (bins * ratio).floor())
