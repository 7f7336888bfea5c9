"""Summaries of scored conversions, with bootstrap intervals that resample speakers."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dddmvc.evaluation.metrics import equal_error_rate

Row = dict[str, Any]
"""One conversion: who and what, its scores, and the verifier's `genuine` and `converted` cosines."""
RESAMPLES = 2000


class Metric(NamedTuple):
    """`speaker` is the column that conversions are resampled by: the one they depend on most."""

    title: str
    digits: int
    speaker: str


METRICS = {
    "wer": Metric("WER %", 1, "source_speaker"),
    "cer": Metric("CER %", 1, "source_speaker"),
    "similarity": Metric("Similarity", 3, "target_speaker"),
    "source_similarity": Metric("To source", 3, "source_speaker"),
    "eer": Metric("EER %", 1, "target_speaker"),
    "dnsmos": Metric("DNSMOS", 2, "target_speaker"),
    "f0_correlation": Metric("F0 r", 2, "source_speaker"),
    "rtf": Metric("RTF", 3, "source_speaker"),
}
_RATES = {"wer": ("word_edits", "words"), "cer": ("character_edits", "characters")}


class Estimate(NamedTuple):
    """A value with its 95 % interval. One speaker gives no interval."""

    value: float
    low: float | None
    high: float | None


def summarise(rows: Sequence[Row]) -> dict[str, Estimate]:
    """Every metric that the rows have."""
    totals = {metric: _totals(rows, metric) for metric in METRICS}
    return {metric: _estimate(_resampled(list(own.values()))) for metric, own in totals.items() if own}


def difference(first: Sequence[Row], second: Sequence[Row]) -> dict[str, Estimate]:
    """First minus second, over the trials that both have, resampling the same speakers for both."""

    def trial(row: Row) -> tuple[str, str]:
        return row["source"], row["target_speaker"]

    shared = set(map(trial, first)) & set(map(trial, second))
    differences = {}
    for metric in METRICS:
        a, b = (_totals([row for row in rows if trial(row) in shared], metric) for rows in (first, second))
        if speakers := sorted(a.keys() & b.keys()):
            differences[metric] = _estimate(
                _resampled([a[s] for s in speakers]) - _resampled([b[s] for s in speakers])
            )
    return differences


def comparisons(systems: dict[str, list[Row]]) -> dict[str, dict[str, Estimate]]:
    """Every later system minus every earlier one."""
    return {f"{b} − {a}": difference(systems[b], systems[a]) for a, b in combinations(systems, 2)}


def _totals(rows: Sequence[Row], metric: str) -> dict[str, tuple[float, float]]:
    """Each speaker's numerator and denominator."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[METRICS[metric].speaker]].append(row)
    totals = {}
    for speaker, own in sorted(groups.items()):
        if metric == "eer":
            scores = ([score for row in own for score in row[kind]] for kind in ("genuine", "converted"))
            parts = [(equal_error_rate(*scores), 1.0)]
        elif metric in _RATES:
            edits, length = _RATES[metric]
            parts = [(100 * row[edits], row[length]) for row in own if edits in row]
        else:
            parts = [(row.get(metric, math.nan), 1.0) for row in own]
        parts = [part for part in parts if not math.isnan(part[0])]
        if weight := sum(weight for _, weight in parts):
            totals[speaker] = sum(total for total, _ in parts), weight
    return totals


def _resampled(totals: list[tuple[float, float]]) -> NDArray[np.float64]:
    """The pooled value, then the same for each bootstrap draw of the speakers."""
    count = len(totals)
    draws = np.random.default_rng(0).integers(count, size=(RESAMPLES if count > 1 else 0, count))
    pooled = np.array(totals, np.float64)[np.vstack([np.arange(count), draws])].sum(1)
    values: NDArray[np.float64] = pooled[:, 0] / pooled[:, 1]
    return values


def _estimate(values: NDArray[np.float64]) -> Estimate:
    low, high = np.percentile(values[1:], [2.5, 97.5]).tolist() if len(values) > 1 else (None, None)
    return Estimate(float(values[0]), low, high)


def formatted(metric: str, estimate: Estimate | None, sign: str = "") -> tuple[str, str]:
    """The value and its interval as text, each empty if there is none."""
    if estimate is None:
        return "", ""
    spec = f"{sign}.{METRICS[metric].digits}f"
    interval = "" if estimate.low is None else f"[{estimate.low:{spec}}, {estimate.high:{spec}}]"
    return f"{estimate.value:{spec}}", interval
