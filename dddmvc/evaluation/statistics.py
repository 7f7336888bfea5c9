"""Summaries of scored conversions, with intervals that allow for both speakers and training seeds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dddmvc.evaluation.metrics import METRICS, totals
from dddmvc.evaluation.results import Row

RESAMPLES = 4000
FEWEST_SPEAKERS = 5
FEW_SPEAKERS, ONE_SEED = "too few speakers", "one seed"
CAVEATS = {
    FEW_SPEAKERS: f"there is too little data to tell: an interval needs {FEWEST_SPEAKERS} or more",
    ONE_SEED: "the interval leaves out the noise of training, so there is too little data to tell",
}
Draws = NDArray[np.float64]


class Estimate(NamedTuple):
    """A value with its 95 % interval, and one of `CAVEATS` if the data cannot give a whole one."""

    value: float
    low: float | None
    high: float | None
    caveat: str | None = None

    @property
    def clear(self) -> bool:
        """Whether, as a difference, it is beyond noise."""
        return self.low is not None and self.high is not None and self.low * self.high > 0 and not self.caveat


def summarise(rows: Sequence[Row]) -> dict[str, Estimate]:
    """Every metric that the rows have."""
    summary = {}
    for name, metric in METRICS.items():
        if speakers := _by_speaker(rows, name):
            draws = _resampled(speakers.values())
            summary[name] = _estimate(draws, len(speakers), [_by_seed(rows, name)], metric.limits)
    return summary


def difference(first: Sequence[Row], second: Sequence[Row]) -> dict[str, Estimate]:
    """First minus second, over the trials that both have, pairing speakers and like seeds."""
    shared = {row["trial"] for row in first} & {row["trial"] for row in second}
    first, second = ([row for row in rows if row["trial"] in shared] for rows in (first, second))
    # Two ways of using one trained model are compared on that model, as with any other.
    one_model = len({row.get("training") for row in (*first, *second)}) == 1
    differences = {}
    for name in METRICS:
        a, b = _by_speaker(first, name), _by_speaker(second, name)
        if speakers := sorted(a.keys() & b.keys()):
            draws = _resampled(a[s] for s in speakers) - _resampled(b[s] for s in speakers)
            x, y = _by_seed(first, name), _by_seed(second, name)
            seeds = [{seed: x[seed] - y[seed] for seed in x}] if x.keys() == y.keys() else [x, y]
            differences[name] = _estimate(draws, len(speakers), [] if one_model else seeds)
    return differences


def formatted(metric: str, estimate: Estimate | None, sign: str = "") -> tuple[str, str]:
    """The value and its interval as text, each empty if there is none."""
    if estimate is None:
        return "", ""
    spec = f"{sign}.{METRICS[metric].digits}f"
    interval = "" if estimate.low is None else f"[{estimate.low:{spec}}, {estimate.high:{spec}}]"
    return f"{estimate.value:{spec}}", interval


def grouped(rows: Iterable[Row], column: str) -> dict[Any, list[Row]]:
    """The rows that have `column`, by its value."""
    groups = defaultdict(list)
    for row in rows:
        if column in row:
            groups[row[column]].append(row)
    return groups


def _by_speaker(rows: Sequence[Row], metric: str) -> dict[str, tuple[float, float]]:
    """Each speaker's numerator and denominator."""
    groups = grouped(rows, METRICS[metric].speaker)
    return {speaker: own for speaker in sorted(groups) if (own := totals(metric, groups[speaker]))[1]}


def _by_seed(rows: Sequence[Row], metric: str) -> dict[int, float]:
    """The metric for each seed of a model that the experiment trained."""
    parts = {seed: _by_speaker(own, metric).values() for seed, own in grouped(rows, "seed").items()}
    return {seed: sum(t for t, _ in own) / sum(w for _, w in own) for seed, own in parts.items() if own}


def _resampled(speakers: Iterable[tuple[float, float]]) -> Draws:
    """The pooled value, then the same for each bootstrap draw of the speakers."""
    parts = np.array(list(speakers), np.float64)
    draws = np.random.default_rng(0).integers(len(parts), size=(RESAMPLES, len(parts)))
    pooled = parts[np.vstack([np.arange(len(parts)), draws])].sum(1)
    values: Draws = pooled[:, 0] / pooled[:, 1]
    return values


def _estimate(
    draws: Draws,
    speakers: int,
    trainings: list[dict[int, float]],
    limits: tuple[float, float] = (-np.inf, np.inf),
) -> Estimate:
    """Add up the errors from speakers and from each set of seeds.

    A plain bootstrap of a handful is far too sure of itself, so both are spread as Student's t is.
    """
    value = float(draws[0])
    if speakers < FEWEST_SPEAKERS:
        return Estimate(value, None, None, FEW_SPEAKERS)
    random = np.random.default_rng(1)
    errors = (draws[1:] - value) * np.sqrt(speakers / random.chisquare(speakers - 1, RESAMPLES))
    for seeds in trainings:
        if (count := len(seeds)) > 1:
            spread = np.std(list(seeds.values()), ddof=1) / np.sqrt(count)
            errors += spread * random.standard_t(count - 1, RESAMPLES)
    low, high = np.clip(value + np.percentile(errors, [2.5, 97.5]), *limits).tolist()
    return Estimate(value, low, high, ONE_SEED if any(len(seeds) == 1 for seeds in trainings) else None)
