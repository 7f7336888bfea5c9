"""New voices from old ones, by changes to the spectra of a whole batch."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dddmvc.features.mel import mel_to_bins

Draw = Callable[..., Tensor]
"""`draw(torch.rand, *shape)` gives random numbers, (B, *shape), on the batch's device."""
_KNEE = 0.6
_RIPPLES = 8
_ENVELOPE_QUEFRENCIES = 28  # 1.75 ms, which is shorter than any period of speech.
_MAX_CHANGE = 2.0


def uniform(draw: Draw, low: float, high: float) -> Tensor:
    """(B, 1)."""
    return low + (high - low) * draw(torch.rand, 1)


def ripples(draw: Draw, decibels: float) -> Tensor:
    """A random smooth equaliser, for `equaliser`."""
    weights = draw(torch.randn, _RIPPLES)
    return decibels * weights / torch.arange(1, _RIPPLES + 1, device=weights.device).sqrt()


def equaliser(weights: Tensor, bins: int) -> Tensor:
    """(B, bins) gains of amplitude."""
    mel = torch.linspace(0, 8000 / 300, bins, device=weights.device).log1p()
    order = torch.arange(1, _RIPPLES + 1, device=weights.device)
    return 10 ** (weights @ (torch.pi * order[:, None] * mel / mel[-1]).cos() / 20)


class Warp(NamedTuple):
    """Scales pitch and formants by a (B, 1) `ratio`, then equalises."""

    ratio: Tensor
    ripples: Tensor

    @classmethod
    def draw(cls, draw: Draw, share: float, size: float = 1.0) -> Warp:
        chosen = size * (draw(torch.rand, 1) < share)
        return cls((chosen * uniform(draw, -0.16, 0.16)).exp(), chosen * ripples(draw, 2.5))

    def __call__(self, magnitude: Tensor) -> Tensor:
        return self.of_power(magnitude.square()).sqrt()

    def of_power(self, power: Tensor) -> Tensor:
        """(B, T, bins). Above the resolved harmonics the warp eases off to keep 8 kHz."""
        place, knee = torch.linspace(0, 1, power.shape[-1], device=power.device), _KNEE * self.ratio
        origin = torch.where(place < knee, place / self.ratio, 1 - (1 - place) * (1 - _KNEE) / (1 - knee))
        return _read_at(power, origin) * equaliser(self.ripples, len(place))[:, None].square()


def revoiced(magnitude: Tensor, mel_change: Tensor, pitch_ratio: Tensor) -> Tensor:
    """Move speech towards another voice, and keep its fine timing.

    Args:
        magnitude: (B, 2T + 1, bins), every 10 ms.
        mel_change: (B, T, M), whose envelope is added to the speech's.
        pitch_ratio: (B, 1), by which the harmonics move under the envelope.
    """
    bins, device = magnitude.shape[-1], magnitude.device
    log_magnitude = (magnitude + 1e-4).log()
    envelope = _envelope(log_magnitude)
    origin = torch.linspace(0, 1, bins, device=device) / pitch_ratio
    harmonics = _read_at(log_magnitude - envelope, 1 - (1 - origin % 2).abs())

    change = _envelope(mel_to_bins(mel_change, bins) / 2).clamp(-_MAX_CHANGE, _MAX_CHANGE)
    between = (change + torch.cat([change[:, 1:], change[:, -1:]], 1)) / 2
    change = torch.cat([torch.stack([change, between], 2).flatten(1, 2), change[:, -1:]], 1)
    return (envelope + change + harmonics).exp()


def _envelope(log_magnitude: Tensor) -> Tensor:
    cepstrum = torch.fft.irfft(log_magnitude)
    cepstrum[..., _ENVELOPE_QUEFRENCIES : 1 - _ENVELOPE_QUEFRENCIES] = 0
    envelope: Tensor = torch.fft.rfft(cepstrum).real
    return envelope


def _read_at(spectra: Tensor, places: Tensor) -> Tensor:
    """Interpolate (B, T, bins) at each item's (B, N) places from 0 to 1."""
    top = spectra.shape[-1] - 1
    position = (places * top).clamp(0, top)[:, None]
    below = position.long().clamp(max=top - 1)
    left, right = (spectra.gather(-1, i.expand(-1, spectra.shape[1], -1)) for i in (below, below + 1))
    return torch.lerp(left, right, position - below)
