"""Reading a pairs file: a CSV with the columns source, reference and output, and any others."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dddmvc.common.errors import InputError
from dddmvc.common.files import local

COLUMNS = ("source", "reference", "output")
MAX_BYTES = 100_000_000
_OPEN_QUOTE = "a quote is not closed, so its cell takes in the rows below"


@dataclass(frozen=True)
class Line:
    """One line of a pairs file, by lower-case column name."""

    file: Path
    line: int
    cells: dict[str, str]

    def path(self, column: str) -> Path:
        """The path in a column. A relative one starts from the file's folder."""
        if not self.cells.get(column):
            raise InputError(f"{self.file}, line {self.line}: the {column} is empty")
        return self.file.parent / local(self.cells[column].replace("\\", "/"))

    def paths(self, *columns: str) -> list[Path]:
        """The paths in those of the columns that are filled in."""
        return [self.path(column) for column in columns if self.cells.get(column)]


def read_pairs(file: Path, columns: Sequence[str] = COLUMNS) -> list[Line]:
    """The rows below the line that names `columns`. Commas, semicolons or tabs may separate them."""
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file}: larger than the limit of {MAX_BYTES // 10**6} MB for a table")
    try:
        text = file.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
        for delimiter in ",;\t":
            if rows := _rows(file, text, delimiter, columns):
                return rows
    except UnicodeError:
        raise InputError(f"{file}: not UTF-8 text; save it as 'CSV UTF-8'") from None
    raise InputError(f"{file}: expected a header line with {', '.join(columns)}, and rows below it")


def _rows(file: Path, text: str, delimiter: str, columns: Sequence[str]) -> list[Line]:
    # A quoted cell may hold line breaks, but then not a file's name with a delimiter after it.
    holds_a_row = re.compile(rf'(?i)\w\.[a-z]\w{{1,4}}"? *{delimiter}').search
    header: list[str] = []
    rows = []
    for line, cells in _records(file, text, delimiter):
        names = [cell.lower() for cell in cells]
        if set(columns) <= set(names):
            if twice := [column for column in COLUMNS if names.count(column) > 1]:
                raise InputError(f"{file}, line {line}: two columns are named {twice[0]}")
            header = names
        elif header and any(cells):
            if any("\n" in cell and holds_a_row(cell) for cell in cells):
                raise InputError(f"{file}, line {line}: {_OPEN_QUOTE}")
            if any(cells[len(header) :]):
                raise InputError(f"{file}, line {line}: more cells than columns; quote any {delimiter!r}")
            rows.append(Line(file, line, dict(zip(header, cells, strict=False))))
    return rows


def _records(file: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's cells, with the line that it starts on."""
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error:  # The cell has outgrown the reader's limit.
        raise InputError(f"{file}, line {line}: {_OPEN_QUOTE}") from None
