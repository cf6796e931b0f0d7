"""CSV files as people save them: any usual separator or letter case, empty rows, a title above the header."""

import csv
import io
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from naopipe.annotations.errors import InputError
from naopipe.annotations.texts import read_text

MAX_TABLE_BYTES = 256 * 2**20  # EK-100's largest table has 9 MB
_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 20
IDENTIFIER = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_TIMESTAMP = re.compile(r"(\d{1,3}):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")


@dataclass(frozen=True, slots=True)
class Row:
    """One record, which knows where it stands so that its errors can say so."""

    path: Path
    line: int
    columns: dict[str, int]
    cells: list[str]

    def text(self, column: str) -> str:
        """The cell with plain spaces and none around it; empty if the file has no such column."""
        return self.cells[self.columns[column]].replace("\xa0", " ").strip() if column in self.columns else ""

    def error(self, column: str, remedy: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {column} is {self.text(column)[:80]!r}; {remedy}.")

    def identifier(self, column: str) -> str:
        """An id that is safe as a file name and as a spreadsheet cell."""
        text = self.text(column)
        if not IDENTIFIER.fullmatch(text):
            raise self.error(column, "an id has letters, digits, '_', '.' and '-', and starts with no sign")
        return text

    def number(self, column: str) -> float:
        try:
            value = float(self.text(column).replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(column, "write a number")
        return value

    def class_id(self, column: str, count: int | None = None) -> int:
        """A whole number from 0, below `count` if that is given."""
        value = self.number(column)
        if not value.is_integer() or not 0 <= value < (count or math.inf):
            upper = f"to {count - 1}" if count else "up"
            raise self.error(column, f"write a whole number from 0 {upper}")
        return int(value)

    def seconds(self, column: str) -> float:
        """An `HH:MM:SS.ss` timestamp."""
        if self.text(column).startswith("-"):
            raise self.error(column, "times count from the video's start and cannot be negative")
        match = _TIMESTAMP.fullmatch(self.text(column))
        if not match:
            raise self.error(
                column, "write HH:MM:SS.ss (a spreadsheet shortens times unless the column is imported as text)"
            )
        hours, minutes, seconds = match.groups()
        return round(int(hours) * 3600 + int(minutes) * 60 + float(seconds.replace(",", ".")), 6)


def read_rows(path: Path, required: Sequence[str], aliases: Mapping[str, str] | None = None) -> Iterator[Row]:
    """The non-empty rows below the header that names the `required` columns (given in lower case)."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path, or download the file.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is larger than {MAX_TABLE_BYTES >> 20} MiB, the limit for a table. Split it.")
    lines = io.StringIO(read_text(path)).readlines()
    header_line, separator, names = _find_header(path, lines, required, aliases or {})
    columns = {name: position for position, name in enumerate(names) if name}
    width = max(columns.values()) + 1
    reader = csv.reader(lines[header_line:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            line = header_line + reader.line_num
            if not "".join(cells).strip():
                continue
            if len(cells) < width or "".join(cells[width:]).strip():
                raise InputError(
                    f"{path}, line {line}: {len(cells)} cells under a header of {width}. "
                    f"Complete or remove the row, and quote cells that hold {separator!r}."
                )
            yield Row(path, line, columns, cells)
    except csv.Error as error:
        raise InputError(f"{path}, line {header_line + reader.line_num}: {error}. Check the quotes.") from None


def _find_header(
    path: Path, lines: list[str], required: Sequence[str], aliases: Mapping[str, str]
) -> tuple[int, str, list[str]]:
    """The header's line number, its separator and its column names."""
    missing = list(required)
    for number, line in enumerate(lines[:_MAX_TITLE_LINES], start=1):
        for separator in _SEPARATORS:
            names = [re.sub(r"[\s-]+", "_", cell.strip().strip('"').lower()) for cell in line.split(separator)]
            names = [aliases.get(name, name) for name in names]
            absent = [name for name in required if name not in names]
            if not absent:
                if repeated := [name for name in required if names.count(name) > 1]:
                    raise InputError(f"{path}, line {number}: two columns are named {repeated[0]}. Keep one.")
                return number, separator, names
            missing = min(missing, absent, key=len)
    raise InputError(f"{path} has no column {', '.join(missing)}. Save it as UTF-8 CSV with its header row.")
