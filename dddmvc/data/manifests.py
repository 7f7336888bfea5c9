"""Tables that say who speaks in each file: a user's manifest, or Common Voice's own."""

import json
from collections.abc import Iterator
from pathlib import Path

from dddmvc.common.errors import InputError
from dddmvc.conversion.pairs import Line, read_pairs

COLUMNS = ("path", "speaker")
JSON_LINES = (".jsonl", ".ndjson", ".json")
SUFFIXES = (".csv", ".tsv", ".txt", *JSON_LINES)
MAX_BYTES = 1_000_000_000


def read_manifest(file: Path) -> dict[Path, str]:
    """Each file's speaker. Relative paths start from the manifest's folder."""
    speakers: dict[Path, str] = {}
    for row in _json_rows(file) if file.suffix.lower() in JSON_LINES else read_pairs(file, COLUMNS):
        path, speaker = row.path("path"), row.cells.get("speaker")
        if not speaker:
            raise InputError(f"{file}, line {row.line}: the speaker is empty")
        if not path.is_file():
            raise InputError(f"{file}, line {row.line}: there is no file {path}")
        if speakers.setdefault(path, speaker) != speaker:
            raise InputError(f"{file}, line {row.line}: {path.name} already has the speaker {speakers[path]}")
    return speakers


def common_voice(folder: Path) -> dict[str, tuple[str, bool]]:
    """Each validated clip's speaker, and whether they are in the dev or test set. Empty for other folders."""
    tables = {name: dict(_clips(folder / f"{name}.tsv")) for name in ("validated", "train", "dev", "test")}
    reserved = {*tables["dev"].values(), *tables["test"].values()}
    return {clip: (who, who in reserved) for table in tables.values() for clip, who in table.items()}


def _clips(table: Path) -> Iterator[tuple[str, str]]:
    """Its sentences hold quotation marks that quote nothing, so this is no CSV."""
    if not table.is_file():
        return
    with table.open(encoding="utf-8-sig", errors="replace") as lines:
        rows = (line.rstrip("\n").split("\t") for line in lines)
        header = next(rows, [])
        for row in (dict(zip(header, cells, strict=False)) for cells in rows):
            if row.get("path") and row.get("client_id"):
                yield Path(row["path"]).stem, row["client_id"][:16]


def _json_rows(file: Path) -> Iterator[Line]:
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file}: larger than the limit of {MAX_BYTES // 10**6} MB for a manifest")
    for number, line in enumerate(file.read_bytes().splitlines(), 1):
        if line.strip():
            try:
                entry = {name.lower(): value for name, value in json.loads(line).items()}
                cells = {name: "" if entry[name] is None else str(entry[name]).strip() for name in COLUMNS}
            except ValueError, KeyError, AttributeError:
                raise InputError(
                    f"{file}, line {number}: expected a JSON object in UTF-8, with a path and a speaker"
                ) from None
            yield Line(file, number, cells)
