"""Reading a table of numbers as spreadsheets, pandas and NumPy save it."""

import array
import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from nnlib.common.arrays import Array

_INDEX_HEADINGS = ("", "Unnamed: 0")
_MISSING = re.compile(r"n/?a|null|none|[-?]|#[A-Z/0]+[!?]|#n/a", re.IGNORECASE)
_GROUPED = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read(file: Path, notes: list[str], count: int | None = None, dtype: str = "float32") -> Array:
    """Return a row for each sample. `count`, if their number is known, may show that 0,1,2 is no header."""
    # Only a header can hold more than ASCII, and its words do not matter.
    with file.open(encoding="utf-8-sig", errors="replace", newline="") as text:
        separator = _separator(text)
        text.seek(0)
        rows = _rows(text, separator)
        if not (start := list(itertools.islice(rows, 2))):
            raise ValueError("it holds no rows")
        first, table = start[0], _Table(dtype, decimal_commas=separator in ";\t")
        is_named = not any(map(table.is_number, first.cells)) and not all(map(_MISSING.fullmatch, first.cells))
        has_index = first.cells[0] in _INDEX_HEADINGS and (is_named or _is_numbered(first.cells[1:]))
        has_header = len(start) > 1 and (is_named or has_index)
        if has_header:
            table.add_header(first, has_index, is_counted=separator != " ")  # there, a heading may hold spaces
        for row in itertools.chain(start[has_header:], rows):
            table.add(row)
    values = table.values()
    if len(values) > 1 and _is_numbered(first.cells) and _is_header(first, start[1], len(values), count):
        values, has_header = values[1:], True
    line = f"line {first.line} ({separator.join(first.cells):.30})"
    if has_header:
        index = ", and the first column as an index" * has_index
        notes.append(f"In {file}, took {line} as a header{index}.")
    elif len(values) > 1 and _is_numbered(first.cells, start=1) and _stands_above_floats(first, start[1]):
        notes.append(f"In {file}, took {line} as a sample, not a header.")
    if table.gap:
        notes.append(f"In {file}, skipped the empty rows, the first at line {table.gap}.")
    return values


def counts_rows(table: Array) -> bool:
    """Whether its first column looks like an index."""
    return table.shape[1] > 1 and any(np.array_equal(table[:, 0], np.arange(len(table)) + n) for n in (0, 1))


def check_no_index(table: Array) -> Array:
    """For a table whose width would not give an index away."""
    if len(table) > 3 and counts_rows(table):
        raise ValueError("its first column counts the rows. Remove it if it is an index; otherwise give a .npy")
    return table


def _is_numbered(cells: list[str], start: int = 0) -> bool:
    return cells == [str(start + i) for i in range(len(cells))]


def _stands_above_floats(first: _Row, second: _Row) -> bool:
    return len(first.cells) > 2 and all(re.search("[.,e]", cell) for cell in second.cells)


def _separator(text: IO[str]) -> str:
    """A header's words may hold any of them, so the second row decides."""
    lines = list(itertools.islice((line.strip() for line in text if line.strip(',;" \t\r\n')), 2))
    if any("\0" in line for line in lines):
        raise ValueError("it is UTF-16, or is no text. Save it as CSV in UTF-8")
    return next((separator for separator in ";\t, " if lines and separator in lines[-1]), ",")


def _rows(text: IO[str], separator: str) -> Iterator[_Row]:
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield _Row(reader.line_num, cells)
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from error


def _is_header(first: _Row, second: _Row, rows: int, count: int | None) -> bool:
    """pandas heads unnamed columns with 0,1,2, and writes every float with a point."""
    if count is not None and rows != count + 1:
        return False
    if _stands_above_floats(first, second):
        return True
    raise ValueError(
        f"line {first.line} is {','.join(first.cells):.20}, which may be a sample or the header that pandas writes. "
        "Delete a header, as header=False does; in a sample, write the 0 as 0.0"
    )


class _Table:
    """The numbers so far, packed."""

    def __init__(self, dtype: str, decimal_commas: bool) -> None:
        self._decimal_commas = decimal_commas
        self._values: array.array[float] = array.array(np.dtype(dtype).char)
        self._first, self._width, self._last_line, self._skip = 0, 0, 0, 0
        self._marks: dict[str, str] = {}
        self._has_fractions = False
        self.gap = 0
        """The first empty line before a row."""

    def is_number(self, cell: str) -> bool:
        try:
            float(cell.replace(",", ".") if self._decimal_commas else cell)
        except ValueError:
            return False
        return True

    def add_header(self, row: _Row, has_index: bool, is_counted: bool) -> None:
        self._last_line, self._skip = row.line, int(has_index)
        if is_counted:
            self._first, self._width = row.line, len(row.cells)

    def add(self, row: _Row) -> None:
        cells = row.cells[self._skip :]
        try:
            self._values.extend(map(float, self._with_points(row.line, cells) if self._decimal_commas else cells))
        except ValueError:
            column = next(i for i, cell in enumerate(cells) if not self.is_number(cell))
            raise ValueError(
                f"line {row.line}, column {column + self._skip + 1}: {cells[column][:40]!r} is not a number. "
                "Below one optional header, write only numbers, with commas between them and a point for decimals"
            ) from None
        if not self._first:
            self._first, self._width = row.line, len(row.cells)
        if len(row.cells) != self._width:
            raise ValueError(f"line {row.line} has {len(row.cells)} cells, but line {self._first} has {self._width}")
        if row.line > self._last_line + 1:
            self.gap = self.gap or self._last_line + 1
        self._last_line = row.line

    def _with_points(self, line: int, cells: list[str]) -> Iterator[str]:
        """Where commas do not separate, either mark may be the decimal one, and the other then groups thousands."""
        for cell in cells:
            for mark in ".,":
                if mark in cell:
                    self._marks[mark] = self._marks.get(mark) or f"{cell[:40]!r} in line {line}"
                    self._has_fractions = self._has_fractions or not _GROUPED.fullmatch(cell.strip())
            yield cell.replace(",", ".")

    def values(self) -> Array:
        if len(self._marks) > 1 or (self._marks and not self._has_fractions):
            raise ValueError(
                f"a mark in {' or '.join(self._marks.values())} may group thousands. "
                "Write commas between values, a point for decimals, and nothing for thousands"
            )
        if not self._values:
            raise ValueError("it holds no numbers")
        return np.frombuffer(self._values, self._values.typecode).reshape(-1, self._width - self._skip)
