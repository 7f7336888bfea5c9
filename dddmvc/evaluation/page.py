"""The report as one HTML page."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.ticker import MaxNLocator

from dddmvc.evaluation import clips
from dddmvc.evaluation.listening.analysis import Analysis
from dddmvc.evaluation.metrics import METRICS, Metric, value
from dddmvc.evaluation.names import Names
from dddmvc.evaluation.results import REFERENCE_ROWS, Evaluation
from dddmvc.evaluation.statistics import CAVEATS, Estimate, formatted

Summaries = Mapping[str, dict[str, Estimate]]
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def page(
    evaluation: Evaluation,
    summaries: Summaries,
    differences: Summaries,
    listening: Analysis | None,
    folder: Path,
) -> str:
    """`differences` are from the first system. The page's clips are written into `folder`."""
    results, short = evaluation.results, Names(evaluation)
    metrics = {name: m for name, m in METRICS.items() if any(name in own for own in summaries.values())}
    settings = [result.settings for result in results.values() if result.settings]
    common = {k: v for own in settings[:1] for k, v in own.items() if all(o.get(k) == v for o in settings)}
    guessed = {row["trial"] for result in results.values() for row in result.rows if row.get("guessed")}
    sounds = clips.write_clips(evaluation, folder)
    return TEMPLATES.get_template("report.html").render(
        results=results,
        method=evaluation.method,
        common=common if len(settings) > 1 else {},
        summaries=summaries,
        differences=differences,
        listening=listening,
        metrics=metrics,
        plots={name: _ticks(name, summaries) for name, metric in METRICS.items() if metric.plotted},
        all_metrics=METRICS,
        caveats=caveats(summaries, differences),
        reference_rows={name: meaning for name, meaning in REFERENCE_ROWS.items() if name in results},
        guessed=len(guessed),
        outside=list(sounds.values()).count(None),
        clips_folder=clips.FOLDER,
        formatted=formatted,
        short=short,
        data=_conversions(evaluation, metrics, short) | {"clips": {k: v for k, v in sounds.items() if v}},
    )


def caveats(*tables: Summaries) -> dict[str, str]:
    """Those that any estimate has, with their meanings."""
    found = {estimate.caveat for table in tables for own in table.values() for estimate in own.values()}
    return {caveat: meaning for caveat, meaning in CAVEATS.items() if caveat in found}


def _ticks(metric: str, summaries: Summaries) -> list[float]:
    """Round values that span every system's interval. There are none if no system has the metric."""
    ends = [end for own in summaries.values() for end in own.get(metric, ())[:3] if end is not None]
    if not ends:
        return []
    margin = 0 if max(ends) - min(ends) > 1e-6 else 10 ** -METRICS[metric].digits
    return [float(tick) for tick in MaxNLocator(3).tick_values(min(ends), max(ends) + margin)]


def _conversions(evaluation: Evaluation, metrics: Mapping[str, Metric], short: Names) -> dict[str, Any]:
    """Every row for the page's script. A cell is a place in `values`, since most are repeated."""
    shown = {name: metric for name, metric in metrics.items() if metric.each}
    places: dict[str, int] = {}
    rows = []
    for system, result in evaluation.results.items():
        for row in result.rows:
            cells = [
                short(system),
                row.get("seed"),
                row["trial"],
                f"{short(row['source_speaker'])} → {short(row['target_speaker'])}",
                *row.get("marked", [None, None]),
                row.get("guessed"),
                *([short(row[role]), row["digests"][role]] for role in clips.PLAYED),
            ]
            scores = [score if (score := value(name, row)) is None else round(score, 4) for name in shown]
            rows.append([places.setdefault(json.dumps(cell), len(places)) for cell in cells] + [scores])
    return {
        "metrics": [{"title": m.title, "digits": m.digits, "better": m.better} for m in shown.values()],
        "values": list(map(json.loads, places)),
        "rows": rows,
        "folder": clips.FOLDER,
    }
