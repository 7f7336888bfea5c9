"""Frame arithmetic.

Axis letters used throughout the project: B items, T frames (50 a second), L samples,
M mel bins, D content features, C hidden channels. Frames come before channels: (B, T, C).
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

SAMPLE_RATE = 16_000
"""Of all analysis. A vocoder has its own."""
LOWEST_RATE, HIGHEST_RATE = 8_000, 192_000
"""Of what is written."""
HOP = 320
FRAME_RATE = SAMPLE_RATE // HOP
PITCH_PER_FRAME = 4
PITCH_HOP = HOP // PITCH_PER_FRAME
FRAMES_PER_CODE = 4
CODE_HOP = HOP * FRAMES_PER_CODE


def pad_to_codes(wave: Tensor) -> Tensor:
    """Append 1 to 1280 zeros, so that the wave holds a whole number of pitch codes."""
    return F.pad(wave, (0, CODE_HOP - wave.shape[-1] % CODE_HOP))


def frame_mask(lengths: Tensor, frames: int) -> Tensor:
    """(B,) lengths -> (B, T), true on real frames and false on padding."""
    return torch.arange(frames, device=lengths.device) < lengths[:, None]


def full_mask(frames: Tensor) -> Tensor:
    """The (B, T) mask of (B, T, ...) frames that hold no padding."""
    return frames.new_ones(frames.shape[:2], dtype=torch.bool)


class Chunk(NamedTuple):
    """Frames to `read`, context included, and which of those to `keep`."""

    read: slice
    keep: slice

    def scaled(self, factor: int = HOP) -> Chunk:
        """The same chunk counted in a finer unit, by default samples."""
        return Chunk(*(slice(part.start * factor, part.stop * factor) for part in self))


def chunks(frames: int, size: int, context: int) -> Iterator[Chunk]:
    """Cover `frames` with near-equal chunks of at most `size`, each with `context` either side."""
    codes = -(-frames // FRAMES_PER_CODE)
    count = -(-frames // size)
    for i in range(count):
        start, stop = (min(frames, codes * j // count * FRAMES_PER_CODE) for j in (i, i + 1))
        left = max(0, start - context)
        yield Chunk(slice(left, min(frames, stop + context)), slice(start - left, stop - left))
