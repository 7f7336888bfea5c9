"""Samples into and out of FFmpeg's frames, and from one rate to another."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, groupby

import av
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Samples = NDArray[np.float32]
_BLOCK = 1 << 18
_FILTER = {"filter_size": "128", "cutoff": "0.95"}
"""FFmpeg's default filter is a quarter as long, and folds sound from above the new band into it."""


def resample(wave: Tensor, rate: int, new_rate: int, length: int | None = None) -> Tensor:
    """(L,) at `rate` -> `length` samples at `new_rate`, by default as many as last as long."""
    length = round(len(wave) * new_rate / rate) if length is None else length
    if new_rate == rate and length <= len(wave):
        return wave[:length]
    # The filter holds back the last samples, and all of a very short wave, until more come.
    frames = chain(
        frames_of(wave[None].numpy(), rate), frames_of(np.zeros((1, rate // 10), np.float32), rate)
    )
    return torch.from_numpy(joined(block[0] for block in resampled(frames, new_rate)))[:length]


def frames_of(samples: NDArray[np.generic], rate: int) -> Iterator[av.AudioFrame]:
    """(channels, L) floats, or integers at full scale, as frames."""
    scale = float(np.iinfo(samples.dtype.name).max) + 1 if samples.dtype.kind in "iu" else 1.0
    for start in range(0, samples.shape[1], _BLOCK):
        block = np.ascontiguousarray(samples[:, start : start + _BLOCK].T, np.float32) / np.float32(scale)
        frame = av.AudioFrame.from_ndarray(block.reshape(1, -1), format="flt", layout=f"{len(samples)}c")
        frame.sample_rate = int(rate)
        yield frame


def resampled(frames: Iterable[av.AudioFrame], rate: int) -> Iterator[Samples]:
    """Blocks of (channels, samples) at `rate`. The frames may change their rate or channels."""

    def blocks() -> Iterator[Samples]:
        for _, alike in groupby(frames, lambda f: (f.sample_rate, f.layout.name, f.format.name)):
            resampler = av.AudioResampler(format="flt", rate=rate, frame_size=4 * rate, options=_FILTER)
            for frame in chain(alike, [None]):
                for block in resampler.resample(frame):
                    yield np.asarray(block.to_ndarray(), np.float32).reshape(block.samples, -1).T

    return interruptible(blocks())


def interruptible[Step](steps: Iterator[Step]) -> Iterator[Step]:
    """Take each step on another thread, since PyAV loses a Ctrl-C that arrives in its own code."""
    with ThreadPoolExecutor(1) as thread:
        while (step := thread.submit(lambda: next(steps, None)).result()) is not None:
            yield step


def joined(blocks: Iterable[Samples]) -> Samples:
    """Concatenate into one growing buffer, so that a long file is never held twice."""
    buffer = bytearray()
    for block in blocks:
        buffer += block.tobytes()
    return np.frombuffer(buffer, np.float32)
