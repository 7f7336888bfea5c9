"""The arithmetic behind the metrics: error counts, the conversion EER, F0 correlation and buzz."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from torch import Tensor


def edit_counts(truth: str, heard: str, space: str = " ") -> dict[str, int]:
    """Edits and lengths in words and in characters. Rates are total edits over total length.

    `space` is what the language writes between words.
    """
    said, got = truth.split(), heard.split()
    return {
        "word_edits": Levenshtein.distance(said, got),
        "words": len(said),
        "character_edits": Levenshtein.distance(space.join(said), space.join(got)),
        "characters": len(space.join(said)),
    }


def equal_error_rate(genuine: Sequence[float], converted: Sequence[float]) -> float:
    """In percent: where a verifier rejects as many genuine scores as it accepts converted ones.

    The ROC is interpolated linearly. 50 means that conversions pass for the real speaker.
    """
    if not len(genuine) or not len(converted):
        return math.nan
    thresholds = np.append(np.unique([*genuine, *converted]), np.inf)
    rejected = np.searchsorted(np.sort(genuine), thresholds) / len(genuine)
    accepted = 1 - np.searchsorted(np.sort(converted), thresholds) / len(converted)
    return 100 * float(np.interp(0, rejected - accepted, accepted))


def f0_correlation(source: NDArray[np.float32], output: NDArray[np.float32]) -> float:
    """Pearson's r of log F0 where both are voiced. NaN if the two do not line up in time."""
    shared = _in_step(len(source), len(output), slack=16)
    both = np.stack([source[:shared], output[:shared]]).astype(np.float64)
    voiced = np.log(both[:, (both > 0).all(0)])
    if voiced.shape[1] < 10 or np.ptp(voiced, axis=1).min() == 0:
        return math.nan
    return float(np.corrcoef(voiced)[0, 1])


def buzz(source: Tensor, output: Tensor) -> Tensor:
    """The output's periodicity in each 10 ms frame where the source hisses, as in s, f and sh.

    A frame hisses if it is audible and four fifths of its power lie above 3.5 kHz. Periodicity is the
    highest autocorrelation of the pre-emphasised frame at a lag of 2.5 to 20 ms.
    """
    power = _power(source, 640)
    total = power.sum(0)
    hisses = (power[140:].sum(0) > 0.8 * total) & (total > 1e-4 * total.max())
    tilted = _power(torch.cat([output[:1], output[1:] - 0.97 * output[:-1]]), 2048)
    shared = _in_step(len(hisses), tilted.shape[1], slack=8)
    frames = hisses[:shared].nonzero()[:, 0]
    if not len(frames):
        return torch.empty(0)
    correlation: Tensor = torch.fft.irfft(tilted[:, frames], dim=0)
    return correlation[40:320].amax(0) / (correlation[0] + 1e-12)


def _power(wave: Tensor, size: int) -> Tensor:
    """(L,) -> (size / 2 + 1, L / 160 + 1), through 40 ms windows."""
    window = torch.hann_window(640)
    return torch.stft(wave, size, 160, 640, window, pad_mode="constant", return_complex=True).abs().square()


def _in_step(first: int, second: int, slack: int) -> int:
    """How many frames two clips share. None, if their lengths show that the timing was changed."""
    return min(first, second) if max(first, second) <= 1.05 * min(first, second) + slack else 0
