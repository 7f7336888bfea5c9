"""The table of metrics. It drives scoring, the intervals, the CSV, W&B and the page."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import Literal

from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.evaluation.conversions import Conversion
from dddmvc.evaluation.measures import buzz, equal_error_rate, f0_correlation
from dddmvc.evaluation.results import Row

Pool = Callable[[Sequence[Row]], tuple[float, float]]


@dataclass(frozen=True)
class Metric:
    """Attributes:
    title: Its column's heading.
    meaning: A sentence for the reader of a report.
    better: Which way is better.
    measure: A conversion's score, or None; or, for a metric with a `pool`, the columns that it reads.
    pool: The numerator and denominator of one speaker's rows. By default, those of their mean.
    digits: Decimals shown.
    speaker: The column that conversions are resampled by: the one they depend on most.
    same_words: Whether it needs a clip that says what the source says.
    each: Whether it means anything for a single conversion.
    plotted: Whether the page draws it.
    limits: The values it can take.
    needs: What the data lack if it is empty. Without this, an empty metric is left out.
    """

    title: str
    meaning: str
    better: Literal["higher", "lower"]
    measure: Callable[[Conversion], float | Row | None]
    pool: Pool | None = None
    digits: int = 2
    speaker: Literal["source_speaker", "target_speaker"] = "target_speaker"
    same_words: bool = False
    each: bool = True
    plotted: bool = True
    limits: tuple[float, float] = (-math.inf, math.inf)
    needs: str = ""


def totals(name: str, rows: Sequence[Row]) -> tuple[float, float]:
    """A metric's numerator and denominator over one speaker's rows."""
    if pool := METRICS[name].pool:
        return pool(rows)
    values = [row[name] for row in rows if not math.isnan(row.get(name, math.nan))]
    return sum(values), len(values)


def value(name: str, row: Row) -> float | None:
    """A metric for one conversion."""
    total, weight = totals(name, [row])
    return total / weight if weight and METRICS[name].each else None


def _ratio(total: str, weight: str, scale: float = 1) -> Pool:
    return lambda rows: (scale * sum(r.get(total, 0) for r in rows), sum(r.get(weight, 0) for r in rows))


def _error_rate(title: str, unit: str, plotted: bool = True) -> Metric:
    return Metric(
        title,
        f"The {unit}s that the recogniser gets wrong, as a share of those said.",
        "lower",
        lambda clip: clip.edits,
        _ratio(f"{unit}_edits", f"{unit}s", 100),
        digits=1,
        speaker="source_speaker",
        same_words=True,
        plotted=plotted,
        limits=(0, math.inf),
        needs="speech in a language that the recogniser knows",
    )


def _opinion(title: str, predictor: str, meaning: str, plotted: bool = True) -> Metric:
    return Metric(
        title, meaning, "higher", lambda clip: clip.scorers.opinion(predictor, clip.output), plotted=plotted
    )


def _verification(clip: Conversion) -> Row:
    real = clip.trial.enrolment
    genuine = [float(clip.voice(a) @ clip.voice(b)) for a, b in combinations(real, 2)]
    return {"genuine": genuine, "converted": clip.cosines(real)}


def _equal_error_rate(rows: Sequence[Row]) -> tuple[float, float]:
    scores = ([score for row in rows for score in row.get(kind, [])] for kind in ("genuine", "converted"))
    rate = equal_error_rate(*scores)
    return (0, 0) if math.isnan(rate) else (rate, 1)


def _buzz(clip: Conversion) -> Row:
    frames = buzz(clip.source, clip.output)
    return {"hiss_periodicity": float(frames.sum()), "hiss_frames": len(frames)}


METRICS = {
    "wer": _error_rate("WER %", "word"),
    "cer": _error_rate("CER %", "character", plotted=False),
    "similarity": Metric(
        "Similarity",
        "The cosine of the speaker embeddings of the output and the target.",
        "higher",
        lambda clip: fmean(clip.cosines(clip.trial.anchors)),
        digits=3,
    ),
    "source_similarity": Metric(
        "To source",
        "The same cosine, to the source: how much of its voice leaks through.",
        "lower",
        lambda clip: clip.cosines([clip.trial.source])[0],
        digits=3,
        speaker="source_speaker",
    ),
    "eer": Metric(
        "EER %",
        "How often the verifier confuses conversions with real recordings of the target. 50 is ideal.",
        "higher",
        _verification,
        _equal_error_rate,
        digits=1,
        each=False,
        limits=(0, 100),
        needs="four or more recordings of each target speaker",
    ),
    "distillmos": _opinion("Distill-MOS", "distillmos", "Predicted naturalness, from 1 to 5."),
    "utmos": _opinion("UTMOS", "utmos", "Predicted naturalness of synthetic speech, from 1 to 5."),
    "wvmos": _opinion("WV-MOS", "wvmos", "Predicted quality, from 1 to 5."),
    "dnsmos": _opinion(
        "DNSMOS", "dnsmos", "Predicted quality, from 1 to 5. It hears noise above all.", plotted=False
    ),
    "buzz": Metric(
        "Buzz",
        "How periodic the output is where the source hisses (s, f, sh). The source's own is the aim.",
        "lower",
        _buzz,
        _ratio("hiss_periodicity", "hiss_frames"),
        speaker="source_speaker",
        same_words=True,
        needs="sources with hissing sounds, and outputs that keep their timing",
    ),
    "f0_correlation": Metric(
        "F0 r",
        "The correlation of log pitch with the source's: how well the melody is kept.",
        "higher",
        lambda clip: f0_correlation(clip.scorers.f0(clip.source), clip.scorers.f0(clip.output)),
        digits=3,
        speaker="source_speaker",
        same_words=True,
        plotted=False,
        limits=(-1, 1),
        needs="voiced sources, and outputs that keep their timing",
    ),
    "rtf": Metric(
        "RTF",
        "Seconds of computing per second of speech, to a prepared voice.",
        "lower",
        lambda clip: clip.seconds and clip.seconds * SAMPLE_RATE / len(clip.output),
        digits=3,
        speaker="source_speaker",
        plotted=False,
        limits=(0, math.inf),
    ),
}
