"""Loudness: the level the networks work at, and the way back to the source's."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dddmvc.audio.frames import HOP, pad_to_codes

WORKING_LEVEL = 0.07
PEAK = 0.98


def frame_power(wave: Tensor) -> Tensor:
    """(L,) -> the mean square of each of its ceil(L / 320) frames."""
    pieces = (F.pad(piece, (0, -len(piece) % HOP)).view(-1, HOP) for piece in wave.split(4096 * HOP))
    norms = torch.cat([torch.linalg.vector_norm(piece, dim=1) for piece in pieces])
    return norms.double().square() / HOP


def speech_level(power: Tensor) -> float:
    """RMS over the frames within 30 dB of the typical loud one, so that pauses do not count."""
    if not power.any():
        return 0.0
    typical = power.square().sum() / power.sum()
    return float(power[power >= typical / 1000].mean().sqrt())


def standardise(wave: Tensor) -> Tensor:
    """The wave as every network takes it: at the working level, padded to whole pitch codes."""
    level = speech_level(frame_power(wave))
    return pad_to_codes(wave).mul_(WORKING_LEVEL / max(level, 1e-9))


def follow(wave: Tensor, source_power: Tensor) -> Tensor:
    """Give `wave`, a whole number of frames, the source's loudness, in place and without clipping.

    Where the source is silent for more than a quarter of a second, so is the result.
    """
    frames, power = wave.view(-1, HOP), frame_power(wave)
    source_power = F.pad(source_power, (0, len(power) - len(source_power)))
    ceiling = (10 * _nearby_max(source_power, 6) / (power + 1e-20)).sqrt()
    gain = speech_level(source_power) / max(speech_level(power), 1e-9)
    peak = torch.maximum(frames.amax(1), -frames.amin(1))
    gains = torch.minimum(ceiling.clamp(max=gain), PEAK / (peak + 1e-20))
    # Each frame ramps between its two edges, and no edge exceeds what either neighbour allows.
    edges = -F.max_pool1d(-gains[None], 2, stride=1, padding=1)[0].float()
    ramp = torch.arange(HOP) / HOP
    for rows, start, stop in zip(*(x.split(4096) for x in (frames, edges[:-1], edges[1:])), strict=True):
        rows *= torch.lerp(start[:, None], stop[:, None], ramp)
    return wave


def _nearby_max(values: Tensor, reach: int) -> Tensor:
    return F.max_pool1d(values[None], 2 * reach + 1, stride=1, padding=reach)[0]
