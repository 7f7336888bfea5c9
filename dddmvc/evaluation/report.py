"""Writing results: JSON, a CSV, the page, a text table and a W&B run."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import combinations
from pathlib import Path
from typing import Any

import wandb

from dddmvc.common.files import atomic
from dddmvc.evaluation import clips
from dddmvc.evaluation.listening.analysis import analyse
from dddmvc.evaluation.metrics import METRICS, value
from dddmvc.evaluation.names import Names
from dddmvc.evaluation.page import Summaries, caveats, page
from dddmvc.evaluation.results import SCORES, Evaluation
from dddmvc.evaluation.statistics import difference, formatted, summarise
from dddmvc.training.wandb_login import offer_for_sync, wandb_mode

METRICS_FILE, CONVERSIONS, PAGE = "metrics.json", "conversions.csv", "report.html"
WRITTEN = (METRICS_FILE, CONVERSIONS, PAGE, SCORES, clips.FOLDER)
"""All that a report writes in its folder."""


def write_report(evaluation: Evaluation, folder: Path) -> str:
    """Write the files and return the table in Markdown. The first system is the headline."""
    evaluation.save(folder)
    results, first = evaluation.results, next(iter(evaluation.results))
    summaries = {name: summarise(result.rows) for name, result in results.items()}
    differences = {(b, a): difference(results[b].rows, results[a].rows) for a, b in combinations(results, 2)}
    metrics = {metric: estimate.value for metric, estimate in summaries[first].items()} | {
        "setting": results[first].setting,
        "method": evaluation.method,
        "systems": {
            name: {"setting": result.setting, "settings": result.settings, "conversions": len(result.rows)}
            | {metric: estimate._asdict() for metric, estimate in summaries[name].items()}
            for name, result in results.items()
        },
        "differences": {
            f"{b} − {a}": {metric: estimate._asdict() for metric, estimate in own.items()}
            for (b, a), own in differences.items()
        },
    }
    if listening := analyse(evaluation, folder):
        metrics["listening"] = asdict(listening)
    with atomic(folder / METRICS_FILE) as partial:
        partial.write_text(json.dumps(metrics, indent=2))
    write_csv(folder / CONVERSIONS, _cells(evaluation))
    from_first = {b: own for (b, a), own in differences.items() if a == first}
    with atomic(folder / PAGE) as partial:
        partial.write_text(page(evaluation, summaries, from_first, listening, folder), "utf-8", "replace")
    return _table(evaluation, summaries)


def write_csv(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    with atomic(path) as partial, partial.open("w", -1, "utf-8", "replace", newline="") as file:
        csv.writer(file).writerows(map(_inert, row) for row in rows)


def markdown(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def log_to_wandb(evaluation: Evaluation, folder: Path, **run_settings: Any) -> None:
    """One W&B run, with the first system's metrics as its summary and a table of all conversions."""
    first, short = next(iter(evaluation.results.values())), Names(evaluation)
    with wandb_run(folder, "evaluate", config=first.settings | evaluation.method, **run_settings) as run:
        columns, *cells = short(_cells(evaluation))
        summary = {metric: estimate.value for metric, estimate in summarise(first.rows).items()}
        run.log(summary | {"conversions": wandb.Table(columns, cells)})


@contextmanager
def wandb_run(folder: Path, job: str, **run_settings: Any) -> Iterator[wandb.Run]:
    settings = wandb.Settings(silent=True, mode=wandb_mode())  # type: ignore[arg-type]
    with wandb.init(dir=folder, job_type=job, settings=settings, **run_settings) as run:
        offer_for_sync(run)
        yield run


def _table(evaluation: Evaluation, summaries: Summaries) -> str:
    shown = [metric for metric in METRICS if any(metric in own for own in summaries.values())]
    table = markdown(
        ["System", "Setting", *(METRICS[metric].title for metric in shown)],
        (
            [name, evaluation.results[name].setting]
            + [" ".join(formatted(metric, own.get(metric))).strip() for metric in shown]
            for name, own in summaries.items()
        ),
    )
    return "\n\n".join([table, *(f"With {name}, {meaning}." for name, meaning in caveats(summaries).items())])


def _cells(evaluation: Evaluation) -> list[list[Any]]:
    """A heading, then a row for each conversion, with None for a score that does not apply."""
    rows = [
        {"system": system}
        | {k: v for k, v in row.items() if k not in METRICS and not isinstance(v, list | tuple | dict)}
        | {name: score for name in METRICS if (score := value(name, row)) is not None}
        for system, result in evaluation.results.items()
        for row in result.rows
    ]
    columns = list({column: None for row in rows for column in row})
    return [columns, *([row.get(column) for column in columns] for row in rows)]


def _inert(cell: Any) -> Any:
    """Keep a spreadsheet from running text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
