"""Loudness: the level the networks work at, and the way back to the source's."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dddmvc.audio.frames import HOP, pad_to_codes

WORKING_LEVEL = 0.07
PEAK = 0.98
_HELD_FRAMES, _CLICK = 9, 30
"""A click has this many times the power of any sound that fills half of so many frames."""
_PASSAGE_FRAMES = 75


def frame_power(wave: Tensor, hop: int = HOP) -> Tensor:
    """(L,) -> the mean square of each of its ceil(L / hop) frames."""
    return _frame_norms(wave, hop, 2).double().square() / hop


def speech_level(power: Tensor) -> float:
    """RMS over the frames within 30 dB of the typical loud one, so that pauses and clicks do not count."""
    if not power.any():
        return 0.0
    power = _without_clicks(power)
    typical = power.square().sum() / power.sum()
    return float(power[power >= typical / 1000].mean().sqrt())


def standardise(wave: Tensor) -> Tensor:
    """The wave as every network takes it: at the working level, clicks too, padded to whole pitch codes."""
    power = frame_power(wave)
    wave = pad_to_codes(wave).mul_(WORKING_LEVEL / max(speech_level(power), 1e-9))
    quieter = _without_clicks(power)
    if (quieter < power).any():
        _scale(wave[: len(power) * HOP], torch.where(quieter < power, quieter / power, 1).sqrt(), HOP)
    return wave


def follow(wave: Tensor, source_power: Tensor, hop: int = HOP) -> Tensor:
    """Give `wave` the source's loudness, passage by passage, in place and without clipping.

    Where the source is silent for more than a quarter of a second, so is the result.
    """
    power = frame_power(wave, hop) + 1e-20
    source_power = _without_clicks(F.pad(source_power, (0, len(power) - len(source_power))))
    level = speech_level(source_power)
    even = power * (level / speech_level(power)) ** 2
    # A pause is never raised to the source's noise, nor a frame to a bang that was not converted.
    nearby = _nearby_max(even, 2)
    wanted = source_power.minimum(torch.where(nearby < level**2 / 100, even, _CLICK * nearby))
    gains = (_smoothed(wanted) / _smoothed(power)).minimum(10 * _nearby_max(source_power, 6) / power).sqrt()
    return _scale(wave, gains.minimum(PEAK / (_frame_norms(wave, hop, torch.inf) + 1e-20)), hop)


def limited(wave: Tensor, peak: float = PEAK) -> Tensor:
    """The wave, or a copy that is turned down around the samples that pass `peak`."""
    peaks = _frame_norms(wave, HOP, torch.inf)
    return _scale(wave.clone(), (peak / peaks).clamp(max=1), HOP) if (peaks > peak).any() else wave


def _frame_norms(wave: Tensor, hop: int, order: float) -> Tensor:
    pieces = (F.pad(piece, (0, -len(piece) % hop)).view(-1, hop) for piece in wave.split(4096 * hop))
    return torch.cat([torch.linalg.vector_norm(piece, order, dim=1) for piece in pieces])


def _without_clicks(power: Tensor) -> Tensor:
    """Frame powers, with each click and its ringing held to the loudest lasting sound."""
    held = F.pad(power, (_HELD_FRAMES // 2,) * 2).unfold(0, _HELD_FRAMES, 1).median(1).values.max()
    near_click = _nearby_max(power, _HELD_FRAMES) > _CLICK * held
    return torch.where(near_click, power.minimum(held), power) if held > 1e-12 else power


def _scale(wave: Tensor, gains: Tensor, hop: int) -> Tensor:
    """In place. Each frame ramps between its two edges, and no edge exceeds either neighbour's gain."""
    edges = -F.max_pool1d(-gains[None], 2, stride=1, padding=1)[0].float()
    ramp = torch.arange(hop) / hop
    for piece, start, stop in zip(
        wave.split(4096 * hop), edges[:-1].split(4096), edges[1:].split(4096), strict=True
    ):
        piece *= torch.lerp(start[:, None], stop[:, None], ramp).flatten()[: len(piece)]
    return wave


def _smoothed(power: Tensor) -> Tensor:
    window = torch.hann_window(_PASSAGE_FRAMES, periodic=False, dtype=power.dtype)
    rows = F.pad(power, (_PASSAGE_FRAMES // 2,) * 2).unfold(0, _PASSAGE_FRAMES, 1)
    return torch.cat([piece @ window for piece in rows.split(4096)])


def _nearby_max(values: Tensor, reach: int) -> Tensor:
    return F.max_pool1d(values[None], 2 * reach + 1, stride=1, padding=reach)[0]
