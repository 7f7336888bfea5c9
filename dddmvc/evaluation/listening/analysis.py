"""Screening the raters, and what the rest of them found."""

import logging
import math
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from dddmvc.evaluation.listening.design import QUESTIONS, Design
from dddmvc.evaluation.listening.ratings import Rater, raters
from dddmvc.evaluation.results import HIDDEN, Evaluation

FEWEST_RATERS, LEVEL = 5, 0.05
log = logging.getLogger(__name__)


@dataclass
class Finding:
    """The answer to one question. Each rater counts once, with their mean for each condition.

    Attributes:
        raters: How many.
        means: Each condition's `value`, with the `low` and `high` of a 95 % t interval if raters are enough.
        friedman: The `statistic` and `p` for all conditions being alike.
        pairs: Each pair's `difference`, and Wilcoxon's `p` with Bonferroni's correction.
        raters_needed: The fewest with whom an exact test could find any pair to differ.
    """

    raters: int
    means: dict[str, dict[str, float | None]]
    friedman: dict[str, float]
    pairs: list[dict[str, Any]]
    raters_needed: int


@dataclass
class Analysis:
    kept: int
    screened_out: int
    findings: dict[str, Finding]


def attentive(rater: Rater, design: Design) -> bool:
    """ITU-R BS.1534's rule: the hidden reference is rated under 90 on at most 15 % of the screens."""
    missed = [scores[HIDDEN] < 90 for _, _, scores in rater.finished(design)]
    return bool(missed) and 100 * sum(missed) <= 15 * len(missed)


def analyse(evaluation: Evaluation, results: Path) -> Analysis | None:
    """Of the screens finished so far, unless there are none or they are of other audio."""
    design = Design.load(results)
    if not design or not (everyone := [rater for rater in raters(design) if rater.finished(design)]):
        return None
    if not design.fits(evaluation):
        log.warning("The ratings in %s are of earlier audio, and are left out", design.folder)
        return None
    kept = [rater.finished(design) for rater in everyone if attentive(rater, design)]
    findings = {}
    for question in QUESTIONS:
        scores = [[[s[c] for c in design.conditions] for q, _, s in own if q == question] for own in kept]
        if means := [np.mean(own, axis=0) for own in scores if own]:
            findings[question] = finding(np.array(means), design.conditions)
    return Analysis(len(kept), len(everyone) - len(kept), findings)


def finding(scores: NDArray[np.float64], conditions: list[str]) -> Finding:
    """`scores` is (raters, conditions)."""
    columns, pairs = dict(zip(conditions, scores.T, strict=True)), list(combinations(conditions, 2))
    statistic, p = stats.friedmanchisquare(*scores.T) if np.ptp(scores, axis=1).any() else (0, 1)

    def compared(first: str, second: str) -> dict[str, Any]:
        gaps = (columns[first] - columns[second]).round(9)  # So that equal gaps tie.
        p = min(1.0, len(pairs) * float(stats.wilcoxon(gaps).pvalue)) if gaps.any() else 1.0
        return {"first": first, "second": second, "difference": float(gaps.mean()), "p": p}

    return Finding(
        len(scores),
        {condition: _mean(own) for condition, own in columns.items()},
        {"statistic": float(statistic), "p": float(p)},
        [compared(*pair) for pair in pairs],
        math.floor(math.log2(2 * len(pairs) / LEVEL)) + 1,
    )


def _mean(scores: NDArray[np.float64]) -> dict[str, float | None]:
    mean = float(scores.mean())
    if len(scores) < FEWEST_RATERS:
        return {"value": mean, "low": None, "high": None}
    margin = float(stats.t.ppf(1 - LEVEL / 2, len(scores) - 1) * stats.sem(scores))
    return {"value": mean, "low": max(mean - margin, 0.0), "high": min(mean + margin, 100.0)}
