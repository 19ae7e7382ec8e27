"""Delimited text: the rows of MOTChallenge, KITTI and YOLO files, and lists of class names."""

import csv
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ovtr.errors import InputError
from ovtr.labels.records import normalize_id

# Patterns for the names of MOTChallenge's first six columns. Any other order would be misread.
MOT_HEADER = ("frame", "id|track", "left|x(?!2|max|c|.?cent)", "top|y(?!2|max|c|.?cent)", "w", "h")


@dataclass(frozen=True)
class Row:
    path: Path
    line_number: int  # from 1
    cells: list[str]

    @property
    def location(self) -> str:
        return format_location(self.path, self.line_number)

    def parse_float(self, column: int, default: float | None = None) -> float:
        """Return the finite number in `column` (from 0), or `default` for an empty cell."""
        cell = self.cells[column] if column < len(self.cells) else ""
        if not cell and default is not None:
            return default
        try:
            if math.isfinite(value := float(cell)):
                return value
        except ValueError:
            pass
        raise InputError(
            f"{self.location} has {cell or 'nothing'} in column {column + 1}; "
            "expected a finite number"
        )

    def parse_int(self, column: int) -> int:
        value = self.parse_float(column)
        if not value.is_integer():
            raise InputError(
                f"{self.location} has {value} in column {column + 1}; expected an integer"
            )
        return int(value)

    def parse_box(self, first_column: int) -> list[float]:
        return [self.parse_float(first_column + offset) for offset in range(4)]

    def parse_track_id(self) -> int | str:
        """Return the id in the second column, where MOTChallenge and KITTI have it."""
        if len(self.cells) < 2 or not self.cells[1]:
            raise InputError(f"{self.location} has no track id in column 2")
        return normalize_id(self.cells[1])


def format_location(path: Path, line_number: int) -> str:
    return f"{path}: line {line_number}"


def iter_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a UTF-8 file, with their line ends."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from file
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def read_lines(path: Path) -> list[str]:
    """Return the stripped lines that are not blank."""
    return [line.strip() for line in iter_lines(path) if line.strip()]


def read_class_names(path: Path) -> list[str]:
    """Return one name per line. Tools disagree on whether a blank line takes a class number."""
    names = [line.strip() for line in "".join(iter_lines(path)).rstrip().splitlines()]
    if "" in names:
        raise InputError(
            f"{format_location(path, names.index('') + 1)} is blank, so the following class "
            "numbers are ambiguous; delete the line, or write a name on it"
        )
    return names


def read_rows(path: Path) -> Iterator[Row]:
    """Yield the rows that are not blank, split at commas, semicolons, tabs or spaces."""
    for line_number, line in enumerate(iter_lines(path), 1):
        try:
            row = Row(path, line_number, _split_cells(line.strip()))
        except csv.Error as error:
            raise InputError(f"{format_location(path, line_number)}: {error}") from None
        if any(row.cells):
            yield row


def read_data_rows(path: Path) -> Iterator[Row]:
    """Yield the rows of a MOTChallenge or KITTI file, without titles, header and comments."""
    has_data, has_other_text = False, False
    for row in read_rows(path):
        is_comment = row.cells[0].startswith("#")
        if not has_data and not re.match(r"[-+]?\.?\d", row.cells[0]):
            _validate_header(row)
            has_other_text |= not is_comment and len(row.cells) < len(MOT_HEADER)
        elif not is_comment:
            has_data = True
            yield row
    if has_other_text and not has_data:
        raise InputError(f"{path} has no row that starts with a frame number")


def _split_cells(line: str) -> list[str]:
    delimiter = next((delimiter for delimiter in ";\t," if delimiter in line), None)
    if delimiter is None:
        return line.split()
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    if delimiter != ",":  # spreadsheets use these where the comma is the decimal separator
        cells = [cell.strip(" ,").replace(",", ".") for cell in cells]
    return [cell.strip() for cell in cells]


def _validate_header(row: Row) -> None:
    names = [name.lower() for name in row.cells if name.strip("#")]
    is_known = all(map(re.search, MOT_HEADER, names)) or "type" in names[2:3]  # KITTI has "type"
    is_comment = row.cells[0].startswith("#") and not any("frame" in name for name in names[:2])
    if len(names) >= len(MOT_HEADER) and not is_known and not is_comment:
        raise InputError(
            f"{row.location} names the columns {', '.join(names[:6])}; "
            "expected frame, id, left, top, width, height as in MOTChallenge text"
        )
