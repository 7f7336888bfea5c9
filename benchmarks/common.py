"""Timing, and speech to time on."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dddmvc.audio.decode import load
from dddmvc.audio.frames import SAMPLE_RATE

ROOT = Path(__file__).parents[1]
SOURCE, REFERENCE = ROOT / "examples" / "source.flac", ROOT / "examples" / "reference.flac"


def seconds(work: Callable[[], object], repeats: int = 1, warm_up: bool = False) -> float:
    """The median time of `work`."""
    times = []
    for _ in range(repeats + warm_up):
        start = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_up:])


def speech(duration: float, seed: int = 0, clip: Path = SOURCE) -> Tensor:
    """An example clip over and over, each time at another speed."""
    rng, wave, samples = np.random.default_rng(seed), load(clip), round(duration * SAMPLE_RATE)
    takes: list[Tensor] = []
    while sum(map(len, takes)) < samples:
        takes.append(load((wave, 100 * int(rng.integers(140, 180)))))
    return torch.cat(takes)[:samples]
