"""Error counts, the conversion EER and F0 correlation."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein


def edit_counts(truth: str, heard: str) -> dict[str, int]:
    """Edits and lengths in words and in characters. Rates are total edits over total length."""
    said, got = truth.split(), heard.split()
    return {
        "word_edits": Levenshtein.distance(said, got),
        "words": len(said),
        "character_edits": Levenshtein.distance(" ".join(said), " ".join(got)),
        "characters": len(" ".join(said)),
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
    shared = min(len(source), len(output))
    if max(len(source), len(output)) > 1.05 * shared + 16:
        return math.nan
    both = np.stack([source[:shared], output[:shared]]).astype(np.float64)
    voiced = np.log(both[:, (both > 0).all(0)])
    if voiced.shape[1] < 10 or np.ptp(voiced, axis=1).min() == 0:
        return math.nan
    return float(np.corrcoef(voiced)[0, 1])
