"""Reading a CSV file of numbers, as spreadsheets, pandas, R and NumPy save it."""

import csv
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dtypes import DType

_Row = tuple[int, list[str]]  # a line's number, and its cells
_BOOLEANS = {"false": 0, "true": 1}
INDEX_HEADINGS = ("", "Unnamed: 0")
MISSING = re.compile(r"n/?a|null|none|[-?]|#[A-Z/0]+[!?]|#n/a", re.IGNORECASE)
# A cell with a point or a comma that cannot group thousands, as that in 1.500 can.
_FRACTION = re.compile(r"(?!\s*-?[1-9]\d{0,2}[.,]\d{3}\s*$).*[.,]")


def read(file: Path, notes: list[str], count: int | None = None, dtype: DType = DType.FLOAT) -> Array:
    """Return a row for each sample. `count`, if their number is known, may show that 0,1,2 is no header."""
    # Only a header can hold more than ASCII, and its words do not matter.
    with file.open(encoding="utf-8-sig", errors="replace", newline="") as text:
        separator = _find_separator(text)
        gaps: list[int] = []
        rows = _split_rows(text, separator, gaps)
        top = list(islice(rows, 2))
        if not top:
            raise ValueError("it holds no rows")
        line, first = top[0]
        is_named = not any(map(is_number, first)) and not all(map(MISSING.fullmatch, first))
        has_index = len(top) > 1 and first[0] in INDEX_HEADINGS and (is_named or _counts_from(0, first[1:]))
        has_header = len(top) > 1 and (is_named or has_index)
        body = top[1:] if has_header else top
        reference = body[0] if separator == " " else top[0]  # among spaces, a heading may be several words
        numbers = _parse_rows(chain(body, rows), reference, int(has_index), separator in ";\t", dtype)
        values = np.fromiter(chain.from_iterable(numbers), dtype.storage)
    if not values.size:
        raise ValueError("it holds no numbers")
    values = values.reshape(-1, len(reference[1]) - int(has_index))

    # pandas heads unnamed columns with 0,1,2, and writes every float with a point.
    is_above_floats = len(first) > 2 and all(re.search("[.,e]", cell) for cell in top[-1][1])
    if len(values) > 1 and _counts_from(0, first) and count in (None, len(values) - 1):
        if not is_above_floats:
            raise ValueError(
                f"line {line} is {','.join(first):.20}, which may be a sample or the header that pandas writes. "
                "Delete a header, as header=False does; in a sample, write the 0 as 0.0"
            )
        values = values[1:]
        has_header = True
    took = f"In {file}, took line {line} ({separator.join(first):.30})"
    if has_header:
        notes.append(f"{took} as a header, and the first column as an index." if has_index else f"{took} as a header.")
    elif is_above_floats and _counts_from(1, first):
        notes.append(f"{took} as a sample, not a header.")
    if gaps:
        notes.append(f"In {file}, skipped the empty rows, the first at line {gaps[0]}.")
    return values


def _find_separator(text: IO[str]) -> str:
    """Take the separator from the second row, since a header's words may hold any of them."""
    lines = list(islice((line.strip() for line in text if line.strip(',;" \t\r\n')), 2))
    text.seek(0)
    if "\0" in "".join(lines):
        raise ValueError("it is UTF-16, or is no text. Save it as CSV in UTF-8")
    return next((separator for separator in ";\t, " if lines and separator in lines[-1]), ",")


def _split_rows(text: IO[str], separator: str, gaps: list[int]) -> Iterator[_Row]:
    """Yield the filled rows, less their empty last cells. `gaps` gets the first empty line above any of them."""
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    first_empty = 0
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if not cells:
                first_empty = first_empty or reader.line_num
                continue
            if first_empty:
                gaps[:] = [first_empty]
            yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from error


def _parse_rows(rows: Iterable[_Row], reference: _Row, skip: int, commas: bool, dtype: DType) -> Iterator[list[float]]:
    """Yield each row's numbers after its first `skip` cells. With `commas`, a comma too may mark the decimals."""
    parse = parse_integer if dtype is DType.INTEGER else float
    marks: dict[str, str] = {}
    has_fractions = False
    for line, row in rows:
        cells = row[skip:]
        if commas:
            for mark in ".,":
                if mark not in marks and mark in "".join(cells):
                    marks[mark] = next(f"{cell[:40]!r} in line {line}" for cell in cells if mark in cell)
            has_fractions = has_fractions or any(map(_FRACTION.match, cells))
            cells = [cell.replace(",", ".") for cell in cells]
        numbers: list[float] = []
        try:
            numbers.extend(map(parse, cells))
        except (ValueError, ArithmeticError):
            column = skip + len(numbers)
            wanted = "a whole number within int64" if dtype is DType.INTEGER else "a number"
            raise ValueError(
                f"line {line}, column {column + 1}: {row[column][:40]!r} is not {wanted}. "
                "Below one optional header, write only numbers, with commas between them and a point for decimals"
            ) from None
        if len(row) != len(reference[1]):
            raise ValueError(f"line {line} has {len(row)} cells, but line {reference[0]} has {len(reference[1])}")
        yield numbers
    if len(marks) > 1 or (marks and not has_fractions):
        raise ValueError(
            f"a mark in {' or '.join(marks.values())} may group thousands. "
            "Write commas between values, a point for decimals, and nothing for thousands"
        )


def parse_number(cell: str, dtype: DType) -> float:
    """Parse a cell of a named column, in which true and false are 1 and 0."""
    if cell.lower() in _BOOLEANS:
        return _BOOLEANS[cell.lower()]
    return parse_integer(cell) if dtype is DType.INTEGER else float(cell)


def parse_integer(cell: str) -> int:
    """Parse 3, 3.0 or 3e0 without passing through a float, which would round."""
    if len(cell) < 19 and cell.isdecimal():
        return int(cell)
    number = Decimal(cell)
    if not -(2**63) <= number < 2**63 or number != int(number):
        raise ValueError(cell)
    return int(number)


def is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _counts_from(start: int, cells: list[str]) -> bool:
    return cells == [str(start + i) for i in range(len(cells))]
