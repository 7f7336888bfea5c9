"""Putting a listening test's results into the report, a CSV, a text table and W&B."""

from pathlib import Path
from typing import Any

import wandb

from dddmvc.common.errors import InputError
from dddmvc.evaluation.listening.analysis import Analysis, analyse, attentive
from dddmvc.evaluation.listening.design import Design
from dddmvc.evaluation.listening.ratings import raters
from dddmvc.evaluation.names import Names
from dddmvc.evaluation.report import markdown, wandb_run, write_csv, write_report
from dddmvc.evaluation.results import Evaluation


def publish(results: Path, project: str) -> str:
    """Write everything, and return the means in Markdown. Only the CSV names the raters."""
    evaluation, design = Evaluation.load(results), Design.load(results)
    if not design or not (analysis := analyse(evaluation, results)):
        raise InputError(f"{results}: no rater has finished a screen of its audio; run dddmvc listen first")
    rows = [
        [rater.name, attentive(rater, design), question, trial, condition, score]
        for rater in raters(design)
        for question, trial, scores in rater.finished(design)
        for condition, score in sorted(scores.items())
    ]
    write_csv(
        design.folder / "ratings.csv", [["rater", "kept", "question", "trial", "condition", "score"], *rows]
    )
    write_report(evaluation, results)
    with wandb_run(results, "listen", project=project, name=f"{results.resolve().name}-listening") as run:
        run.log(_logged(analysis, Names(evaluation)))

    findings = analysis.findings
    means = ([name, *(_shown(own.means[name]) for own in findings.values())] for name in design.conditions)
    count = f"Raters kept: {analysis.kept}. Screened out on the hidden reference: {analysis.screened_out}."
    return f"{markdown(['Condition', *findings], means)}\n\n{count}" if findings else count


def _shown(mean: dict[str, float | None]) -> str:
    value, low, high = mean.values()
    return f"{value:.1f}" + ("" if low is None else f" [{low:.1f}, {high:.1f}]")


def _logged(analysis: Analysis, short: Names) -> dict[str, Any]:
    logged: dict[str, Any] = {"raters": analysis.kept, "screened_out": analysis.screened_out}
    for question, finding in analysis.findings.items():
        means = [{"condition": name} | mean for name, mean in finding.means.items()]
        for name, rows in ("means", means), ("pairs", finding.pairs):
            logged[f"{question}/{name}"] = wandb.Table([*rows[0]], [short([*row.values()]) for row in rows])
        logged[f"{question}/friedman_p"] = finding.friedman["p"]
    return logged
