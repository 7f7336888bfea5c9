"""Short names for files, so that a report that is passed on says nothing of its author's folders."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dddmvc.evaluation.results import FILES, Evaluation


class Names:
    """Calls each of an evaluation's paths by the shortest ending that no other has."""

    def __init__(self, evaluation: Evaluation) -> None:
        results = evaluation.results.values()
        settings = [evaluation.method, *(result.settings for result in results)]
        given = {part for own in settings for value in own.values() for part in _paths_in(value)}
        columns = (*FILES, "source_speaker", "target_speaker")
        cells = {row[column] for result in results for row in result.rows for column in columns}
        self._short = _endings(given) | _endings(filter(_leads_outside, cells))
        self._given = sorted(given, key=len, reverse=True)

    def __call__(self, value: Any) -> Any:
        """A path, or a setting or a system's name with paths in it, shortened. Anything else as it is."""
        if isinstance(value, dict):
            return {self(key): self(own) for key, own in value.items()}
        if isinstance(value, list):
            return list(map(self, value))
        if not isinstance(value, str):
            return value
        if value in self._short:
            return self._short[value]
        for path in self._given:
            value = value.replace(path, self._short[path])
        return value


def _paths_in(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [
            path for own in (value.values() if isinstance(value, dict) else value) for path in _paths_in(own)
        ]
    if not isinstance(value, str):
        return []
    return [value] if _leads_outside(value) else list(filter(_leads_outside, value.split(",")))


def _leads_outside(text: str) -> bool:
    return len(text) > 2 and (os.path.isabs(text) or text.startswith(("~/", "../", "..\\")))


def _endings(paths: Iterable[str]) -> dict[str, str]:
    parts = {path: Path(os.path.abspath(os.path.expanduser(path))).parts[1:] for path in paths}
    counts = Counter(own[start:] for own in set(parts.values()) for start in range(len(own)))
    return {
        path: "/".join(next((own[-n:] for n in range(1, len(own)) if counts[own[-n:]] == 1), own))
        for path, own in parts.items()
    }
