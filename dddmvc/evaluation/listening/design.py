"""What a listening test asks, and in what order each rater meets it."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from random import Random

from torch import Tensor

from dddmvc.audio.decode import load
from dddmvc.audio.encode import save
from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.common.errors import InputError, require_range
from dddmvc.common.files import atomic
from dddmvc.data.cache import identity
from dddmvc.evaluation.listening.stimuli import anchor, equally_loud
from dddmvc.evaluation.results import ANCHOR, COPY, HIDDEN, Evaluation, Row
from dddmvc.evaluation.statistics import grouped

FOLDER = "listening"
QUESTIONS = NATURALNESS, SIMILARITY = "naturalness", "similarity"
TRIALS, MOST_SYSTEMS, LONGEST_SECONDS = 10, 10, 15


@dataclass(frozen=True)
class Design:
    """Each trial has a screen for each question, on which every condition is rated.

    For naturalness the reference is the source, and the anchor a spoilt copy of it. For similarity the
    reference is a recording of the target, and the anchor is the source.

    Attributes:
        folder: Where the test is kept.
        systems: Those compared.
        asked: How many trials were asked for. There may be fewer.
        heard: For each trial, the digest of each system's output.
        key: The part of the address that keeps strangers out.
        salt: Decides the shuffles. No rater sees it.
    """

    folder: Path
    systems: list[str]
    asked: int
    heard: list[list[str]]
    key: str
    salt: str

    @property
    def conditions(self) -> list[str]:
        return [*self.systems, HIDDEN, ANCHOR]

    def screens(self, rater: str) -> list[tuple[str, int, list[str]]]:
        """Each screen's question, trial and conditions, shuffled for this rater, a question at a time."""
        random, trials = Random(self.salt + rater), len(self.heard)
        return [
            (question, trial, random.sample(self.conditions, len(self.conditions)))
            for question in random.sample(QUESTIONS, len(QUESTIONS))
            for trial in random.sample(range(trials), trials)
        ]

    def sound(self, question: str, trial: int, condition: str) -> Path:
        return self.folder / "audio" / f"{question}-{trial}-{self.conditions.index(condition)}.wav"

    def fits(self, evaluation: Evaluation) -> bool:
        """Whether what raters hear is still what these systems make."""
        made = {(name, row["digests"]["output"]) for name, r in evaluation.results.items() for row in r.rows}
        return all(made.issuperset(zip(self.systems, digests, strict=True)) for digests in self.heard)

    @classmethod
    def load(cls, results: Path) -> Design | None:
        file = results / FOLDER / "design.json"
        try:
            return cls(file.parent, **json.loads(file.read_bytes())) if file.exists() else None
        except ValueError, TypeError:
            raise InputError(f"{file}: damaged; move {file.parent} away to start a new test") from None

    @classmethod
    def make(cls, evaluation: Evaluation, results: Path, systems: Sequence[str], trials: int) -> Design:
        """Choose trials that all `systems` have, evenly spread, and write their sounds."""
        systems = list(dict.fromkeys(systems)) or [
            name for name, own in evaluation.results.items() if name == COPY or own.setting != "reference"
        ]
        chosen = _chosen(evaluation, systems, trials)
        heard = [[row["digests"]["output"] for row in rows] for rows in chosen]
        design = cls(results / FOLDER, systems, trials, heard, secrets.token_urlsafe(9), secrets.token_hex())
        (file := design.folder / "design.json").unlink(missing_ok=True)
        for trial, rows in enumerate(chosen):
            outputs = {system: _read(row, "output") for system, row in zip(systems, rows, strict=True)}
            source, target = _read(rows[0], "source"), _read(rows[0], "target")
            for question, best, worst in (NATURALNESS, source, anchor(source)), (SIMILARITY, target, source):
                for condition, wave in equally_loud(outputs | {HIDDEN: best, ANCHOR: worst}).items():
                    save(design.sound(question, trial, condition), wave)
        with atomic(file) as partial:
            partial.write_text(json.dumps({k: v for k, v in asdict(design).items() if k != "folder"}))
        return design


def _chosen(evaluation: Evaluation, systems: list[str], count: int) -> list[list[Row]]:
    """For each trial, a row of each system. A system's seeds take turns."""
    require_range("number of trials", count, 1, 1000)
    if unknown := [system for system in systems if system not in evaluation.results]:
        raise InputError(f"there is no system called {unknown[0]!r}, only: {', '.join(evaluation.results)}")
    if len(systems) > MOST_SYSTEMS:
        raise InputError(f"nobody can rank {len(systems)} systems; choose up to {MOST_SYSTEMS} with --system")
    rows = [grouped(evaluation.results[system].rows, "trial") for system in systems]
    shared = [trial for trial in rows[0] if all(trial in own for own in rows)]
    if not shared:
        raise InputError("these systems have no trial in common; choose others with --system")
    count = min(count, len(shared))
    spread = [shared[n * len(shared) // count] for n in range(count)]
    return [[own[trial][n % len(own[trial])] for own in rows] for n, trial in enumerate(spread)]


def _read(row: Row, role: str) -> Tensor:
    if identity(Path(row[role])) != row["digests"][role]:
        raise InputError(f"{row[role]}: changed since it was scored; evaluate again")
    return load(row[role])[: LONGEST_SECONDS * SAMPLE_RATE]
