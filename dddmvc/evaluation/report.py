"""Writing results: `metrics.json`, `conversions.csv`, `report.html`, a text table and a W&B run."""

import csv
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import wandb

from dddmvc.evaluation.page import page
from dddmvc.evaluation.scoring import Result
from dddmvc.evaluation.statistics import METRICS, comparisons, formatted, summarise
from dddmvc.files import atomic
from dddmvc.training.tracking import wandb_mode

_COLUMNS = ["system", "source", "reference", "output", "source_speaker", "target_speaker", "text", "heard"]
_COLUMNS += ["word_edits", "words", "character_edits", "characters"]
_COLUMNS += ["similarity", "source_similarity", "dnsmos", "f0_correlation", "rtf"]


def write_report(results: Mapping[str, Result], folder: Path, method: dict[str, Any]) -> str:
    """Write the three files and return the table in Markdown. The first system is the headline."""
    summaries = {name: summarise(result.rows) for name, result in results.items()}
    differences = comparisons({name: result.rows for name, result in results.items()})
    first = next(iter(results))
    metrics = {metric: estimate.value for metric, estimate in summaries[first].items()} | {
        "setting": results[first].setting,
        "method": method,
        "systems": {
            name: {"setting": result.setting, "conversions": len(result.rows)}
            | {metric: estimate._asdict() for metric, estimate in summaries[name].items()}
            for name, result in results.items()
        },
        "differences": {pair: {m: e._asdict() for m, e in own.items()} for pair, own in differences.items()},
    }
    with atomic(folder / "metrics.json") as partial:
        partial.write_text(json.dumps(metrics, indent=2, default=str))
    with (
        atomic(folder / "conversions.csv") as partial,
        partial.open("w", newline="", encoding="utf-8") as file,
    ):
        csv.writer(file).writerows([_COLUMNS, *([_inert(cell) for cell in row] for row in _cells(results))])
    with atomic(folder / "report.html") as partial:
        partial.write_text(page(results, summaries, differences, method), encoding="utf-8")

    lines = [
        ["System", "Setting", *(metric.title for metric in METRICS.values())],
        ["---"] * (len(METRICS) + 2),
    ]
    for name, summary in summaries.items():
        lines.append(
            [name, results[name].setting, *(" ".join(formatted(m, summary.get(m))).strip() for m in METRICS)]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def log_to_wandb(results: Mapping[str, Result], folder: Path, **run_settings: Any) -> None:
    """One W&B run, with the first system's metrics as its summary and a table of all conversions."""
    settings = wandb.Settings(silent=True, mode=wandb_mode())  # type: ignore[arg-type]
    with wandb.init(dir=folder, job_type="evaluate", settings=settings, **run_settings) as run:
        summary = summarise(next(iter(results.values())).rows)
        table = wandb.Table([*_COLUMNS], _cells(results))
        run.log({metric: estimate.value for metric, estimate in summary.items()} | {"conversions": table})


def _cells(results: Mapping[str, Result]) -> list[list[Any]]:
    """A row for each conversion. A score that does not apply, NaN included, is None."""
    rows = [[name, *map(row.get, _COLUMNS[1:])] for name, result in results.items() for row in result.rows]
    return [[cell if cell == cell else None for cell in row] for row in rows]


def _inert(cell: Any) -> Any:
    """Keep a spreadsheet from running text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
