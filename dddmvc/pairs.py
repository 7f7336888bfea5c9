"""Reading a pairs file: a CSV with the columns source, reference and output, and any others."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

from dddmvc.errors import InputError

COLUMNS = ("source", "reference", "output")
MAX_BYTES = 100_000_000


@dataclass(frozen=True)
class Row:
    """One line of a pairs file, by lower-case column name."""

    file: Path
    line: int
    cells: dict[str, str]

    def path(self, column: str) -> Path:
        """The path in a column. A relative one starts from the file's folder."""
        if not self.cells.get(column):
            raise InputError(f"{self.file}, line {self.line}: the {column} is empty")
        return self.file.parent / Path(self.cells[column].replace("\\", "/")).expanduser()


def read_pairs(file: Path) -> list[Row]:
    """Commas, semicolons or tabs may separate the columns. Lines above the header are passed over."""
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file}: larger than the limit of {MAX_BYTES // 10**6} MB for a pairs file")
    try:
        text = file.read_text(encoding="utf-8-sig")
        for delimiter in ",;\t":
            if rows := _rows(file, text, delimiter):
                return rows
    except UnicodeDecodeError:
        raise InputError(f"{file}: not UTF-8 text; save it as 'CSV UTF-8'") from None
    except csv.Error as error:
        raise InputError(f"{file}: not a CSV file ({error})") from None
    raise InputError(f"{file}: expected a header line with {', '.join(COLUMNS)}, and rows below it")


def _rows(file: Path, text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    header: list[str] = []
    rows = []
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        names = [cell.lower() for cell in cells]
        if set(COLUMNS) <= set(names):
            if twice := [column for column in COLUMNS if names.count(column) > 1]:
                raise InputError(f"{file}, line {reader.line_num}: two columns are named {twice[0]}")
            header = names
        elif header and any(cells):
            if any(cells[len(header) :]):
                raise InputError(
                    f"{file}, line {reader.line_num}: more cells than columns; quote any {delimiter!r}"
                )
            rows.append(Row(file, reader.line_num, dict(zip(header, cells, strict=False))))
    return rows
