"""Raters and their ratings: a file for each, written at every rating."""

import json
import unicodedata
from dataclasses import asdict, dataclass, field
from pathlib import Path

from dddmvc.common.errors import InputError
from dddmvc.common.files import atomic
from dddmvc.data.cache import digest
from dddmvc.evaluation.listening.design import QUESTIONS, TRIALS, Design
from dddmvc.evaluation.results import Evaluation


@dataclass
class Rater:
    """`ratings` holds a score from 0 to 100 for each condition, by `QUESTION TRIAL`."""

    name: str
    ratings: dict[str, dict[str, int]] = field(default_factory=dict)

    @property
    def id(self) -> str:
        """The same however the name is spaced or capitalised."""
        return digest(unicodedata.normalize("NFKC", self.name).casefold().split())

    def screen(self, question: str, trial: int) -> dict[str, int]:
        return self.ratings.setdefault(f"{question} {trial}", {})

    def finished(self, design: Design) -> list[tuple[str, int, dict[str, int]]]:
        """The question, trial and scores of each screen on which all has been rated."""
        screens = ((q, trial, self.screen(q, trial)) for q in QUESTIONS for trial in range(len(design.heard)))
        return [screen for screen in screens if len(screen[2]) == len(design.conditions)]

    def save(self, design: Design) -> None:
        with atomic(design.folder / "raters" / f"{self.id}.json") as partial:
            partial.write_text(json.dumps(asdict(self), indent=1))


def raters(design: Design) -> list[Rater]:
    """Everyone who has rated anything."""
    found = []
    for file in sorted((design.folder / "raters").glob("[!.]*.json")):
        try:
            found.append(Rater(**json.loads(file.read_bytes())))
        except ValueError, TypeError:
            raise InputError(f"{file}: damaged; move it away to go on without this rater") from None
    return found


def open_test(results: Path, systems: list[str], trials: int | None) -> Design:
    """The test that has begun in `results`, or a new one. One with ratings is never replaced."""
    evaluation, design = Evaluation.load(results), Design.load(results)
    if design:
        if not design.fits(evaluation):
            reason = "the systems' audio has changed since"
        elif (systems and set(systems) != set(design.systems)) or trials not in (None, design.asked):
            reason = f"it has {design.asked} trials of {', '.join(design.systems)}"
        else:
            return design
        if raters(design):
            raise InputError(
                f"{design.folder}: this test has ratings, and {reason}; move it away for a new one"
            )
    return Design.make(evaluation, results, systems, TRIALS if trials is None else trials)
