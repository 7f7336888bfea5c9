"""The report as one HTML page that needs no other file."""

import base64
import io
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jinja2
from matplotlib.figure import Figure
from matplotlib.image import imsave

from dddmvc.audio.decode import load
from dddmvc.audio.encode import save
from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.audio.level import standardise
from dddmvc.evaluation.scoring import Result
from dddmvc.evaluation.statistics import METRICS, Estimate, formatted
from dddmvc.features.mel import log_mel

EXAMPLES, MAX_SECONDS = 4, 20
Summaries = Mapping[str, dict[str, Estimate]]


def page(
    results: Mapping[str, Result], summaries: Summaries, differences: Summaries, method: dict[str, Any]
) -> str:
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    first = next(iter(results))
    html: str = jinja2.Template(template, autoescape=True).render(
        results=results,
        summaries=summaries,
        differences={name: differences[f"{name} − {first}"] for name in list(results)[1:]},
        first=first,
        metrics=METRICS,
        formatted=formatted,
        method=method,
        plot=_plot(summaries),
        examples=_examples(results),
    )
    return html


def _plot(summaries: Summaries) -> str:
    shown = ["wer", "similarity", "eer", "dnsmos"]
    figure = Figure(figsize=(11, 0.9 + 0.3 * len(summaries)), dpi=130, layout="constrained")
    for axes, metric in zip(figure.subplots(1, len(shown), sharey=True), shown, strict=True):
        for row, summary in enumerate(summaries.values()):
            if estimate := summary.get(metric):
                axes.plot([estimate.low, estimate.high], [row, row], color="#9bb7d9", linewidth=3)
                axes.plot(estimate.value, row, "o", color="#1d4f91")
        axes.set(title=METRICS[metric].title, ylim=(len(summaries) - 0.5, -0.5))
        axes.set_yticks(range(len(summaries)), list(summaries), parse_math=False)
        axes.grid(axis="x", alpha=0.3)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return _data_url("image/png", buffer.getvalue())


def _examples(results: Mapping[str, Result]) -> list[dict[str, Any]]:
    """A few trials, evenly spread, with every system's clip for each."""
    rows = next(iter(results.values())).rows
    examples = []
    for row in rows[:: max(1, len(rows) // EXAMPLES)][:EXAMPLES]:
        clips = [_clip("reference", {"output": row["reference"]})]
        for name, result in results.items():
            same = (
                r
                for r in result.rows
                if (r["source"], r["target_speaker"]) == (row["source"], row["target_speaker"])
            )
            if own := next(same, None):
                clips.append(_clip(name, own))
        examples.append(row | {"clips": clips})
    return examples


def _clip(name: str, row: dict[str, Any]) -> dict[str, Any]:
    wave, picture = load(row["output"])[: MAX_SECONDS * SAMPLE_RATE], io.BytesIO()
    imsave(picture, log_mel(standardise(wave)).T.numpy(), -7, 7, "magma", "jpeg", "lower")
    with TemporaryDirectory() as folder:
        save(Path(folder) / "clip.mp3", wave)
        audio = (Path(folder) / "clip.mp3").read_bytes()
    return row | {
        "name": name,
        "audio": _data_url("audio/mpeg", audio),
        "picture": _data_url("image/jpeg", picture.getvalue()),
    }


def _data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
