"""Scored conversions, and the file that keeps them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dddmvc.common.errors import InputError
from dddmvc.common.files import atomic

Row = dict[str, Any]
"""One conversion: its `trial`, its files with their `digests`, its speakers and words, and its scores."""
FILES = ("source", "reference", "target", "output")
"""A row's absolute paths. The converter heard `reference`; `target` is a whole recording to judge by."""
SCORES = "scores.json"
SOURCE, REAL, COPY = "source", "real target", "copy synthesis"
REFERENCE_ROWS = {
    COPY: "the source through the model's vocoder alone, a ceiling on naturalness",
    SOURCE: "the unconverted recording, the best WER and the worst similarity to expect",
    REAL: "another recording of the target speaker, the similarity that a perfect conversion would reach",
}
HIDDEN, ANCHOR = "hidden reference", "anchor"
RESERVED = {*REFERENCE_ROWS, HIDDEN, ANCHOR}
"""Names that no system may take."""


@dataclass
class Result:
    """A system's scored conversions, and the settings that made them.

    `setting` is the system's own, `seen speakers` if it trained on any of those tested,
    `reference` for a row that converts nothing, or `unknown` for outputs made elsewhere.
    """

    setting: str
    rows: list[Row]
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass
class Evaluation:
    """Every system's result, the first being the headline, and the data and scorers behind them."""

    results: dict[str, Result]
    method: dict[str, Any]

    def save(self, folder: Path) -> None:
        """Files inside `folder` are named from it, so that it can be moved."""
        home = folder.absolute()
        moved = self._with_paths(lambda path: path.relative_to(home) if path.is_relative_to(home) else path)
        with atomic(folder / SCORES) as partial:
            partial.write_text(json.dumps(moved, default=vars))

    @classmethod
    def load(cls, folder: Path) -> Evaluation:
        try:
            saved = json.loads((folder / SCORES).read_bytes())
            found = cls({name: Result(**own) for name, own in saved["results"].items()}, saved["method"])
            return found._with_paths(folder.absolute().joinpath)
        except FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError:
            raise InputError(
                f"{folder}: no readable {SCORES} in it; give the --output of dddmvc evaluate or ablate"
            ) from None

    def _with_paths(self, change: Callable[[Path], Path]) -> Evaluation:
        def moved(result: Result) -> Result:
            rows = [row | {role: str(change(Path(row[role]))) for role in FILES} for row in result.rows]
            return replace(result, rows=rows)

        return replace(self, results={name: moved(result) for name, result in self.results.items()})
