"""Reading chosen columns of a CSV file whose first row names them."""

import contextlib
import csv
import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dtypes import STRINGS, DType
from nnlib.data import csv_files, text_files
from nnlib.data.label_files import ClassNumbers

SUFFIXES = (".csv", ".tsv")
_SEPARATORS = "\t;,"
_CELLS_PER_CHUNK = 2**18
_ROWS_PER_CHUNK = 256
"""More would stay alive through collections of garbage, which then cost more than the parsing."""
_LONGEST_CELL = 2**31 - 1
_GROUPED = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")


@dataclass(frozen=True)
class Selection:
    """Columns that make one array, with a row for each sample."""

    positions: Sequence[int]
    dtype: DType
    fills: Mapping[int, str] | None = None
    """For an input, what stands for a missing value in each column."""
    classes: ClassNumbers | None = None
    """For a target whose cells name their classes."""


class NamedColumns:
    """A table's header. A name is `in` it if it heads a column, whatever its case and the spaces around it."""

    def __init__(self, header: list[str], names: Collection[str]) -> None:
        """`names` are the model's. Those that differ only by case must be matched exactly."""
        self.header = header
        self._positions = defaultdict(list)
        for position, name in enumerate(self.header):
            self._positions[_fold(name)].append(position)
        self._namesakes = {folded for folded, count in Counter(map(_fold, set(names))).items() if count > 1}

    def _find_all(self, name: str) -> list[int]:
        similar = self._positions.get(_fold(name), [])
        exact = [position for position in similar if self.header[position] == name]
        return exact if exact or _fold(name) in self._namesakes else similar

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._find_all(name))

    def find(self, name: str) -> int:
        """Return the position of a column that is in the table."""
        first, *others = self._find_all(name)
        if others:
            raise ValueError(
                f"it has {len(others) + 1} columns named {name!r}, such as columns {first + 1} and {others[0] + 1}. "
                "Rename or remove the duplicates"
            )
        return first

    def check_is_readable(self) -> None:
        """Raise ValueError for a fault of the file, which a missing column may only be a sign of."""


class Table(NamedColumns):
    """A CSV file whose first row names its columns."""

    def __init__(self, file: Path, names: Collection[str]) -> None:
        self.file = file
        csv.field_size_limit(_LONGEST_CELL)  # a cell may hold a whole document
        # A file that turns out to be one array of numbers may have a header in any encoding.
        with file.open(encoding="utf-8-sig", errors="replace", newline="") as text:
            tops = {separator: _peek_rows(text, separator) for separator in _SEPARATORS}
        self._separator = _choose_separator(tops, usual="\t" if file.suffix.lower() == ".tsv" else ",")
        header = next(iter(tops[self._separator]), [])
        while header and not header[-1].strip():
            header.pop()
        # Otherwise a leading space belongs to the text, as it does for pandas and so in many a vocabulary.
        self._is_padded = len(header) > 1 and all(name[:1] == " " and name not in names for name in header[1:])
        if self._is_padded:
            with file.open(encoding="utf-8-sig", errors="replace", newline="") as text:
                header = _peek_rows(text, self._separator, True)[0][: len(header)]
        super().__init__(header, names)

    @property
    def data_positions(self) -> range:
        """All columns but the index of pandas or R."""
        has_index = bool(self.header) and self.header[0] in csv_files.INDEX_HEADINGS
        return range(int(has_index), len(self.header))

    def check_is_readable(self) -> None:
        with text_files.open_utf8(self.file) as text:
            text.readline()
        if not self.header:
            raise ValueError("it holds no rows")

    def read(self, selections: Sequence[Selection], notes: list[str]) -> list[Array]:
        """Return a matrix for each selection. Only a chunk of the rows is held as text at a time."""
        parser = _ColumnParser(self.header, allows_decimal_comma=self._separator != ",")
        chunks: list[list[Array]] = []
        with text_files.open_utf8(self.file, newline="") as text:
            rows = self._read_rows(text, notes)
            size = min(_ROWS_PER_CHUNK, 1 + _CELLS_PER_CHUNK // len(self.header))
            while chunk := list(itertools.islice(rows, size)):
                lines, cells = zip(*chunk, strict=True)
                columns = list(zip(*cells, strict=True))
                chunks.append([parser.parse(selection, columns, lines) for selection in selections])
        if not chunks:
            raise ValueError(f"it holds no samples below its header, {self._separator.join(self.header)!r:.60}")
        parser.check_decimal_marks()
        notes += [f"In {self.file}, {note}." for note in parser.notes.values()]
        return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]

    def _read_rows(self, text: IO[str], notes: list[str]) -> Iterator[tuple[int, list[str]]]:
        """Yield each sample's first line and its cells. All have equally many, so that no value slips a column."""
        reader = csv.reader(text, delimiter=self._separator, skipinitialspace=self._is_padded, strict=True)
        named = len(self.header)
        width = first_empty = 0
        line = 1
        try:
            header = next(filter(_is_filled, reader))
            line = reader.line_num + 1
            for cells in reader:
                if _is_filled(cells) or (named == 1 and cells == [""]):  # pandas writes a lone empty cell as ""
                    if not width:
                        width = max(len(cells), named)
                    if len(cells) != width or (width > named and _is_filled(cells[named:])):
                        raise ValueError(
                            f"line {line} has {len(cells)} cells, but the header has {named}. Give each row a cell "
                            f"for each column, and put text that holds {self._separator!r} in double quotes"
                        )
                    if cells == header:
                        raise ValueError(f"line {line} repeats the header. Remove it")
                    if first_empty > 0:
                        notes.append(f"In {self.file}, skipped the empty rows, the first at line {first_empty}.")
                        first_empty = -1
                    yield line, cells
                elif not first_empty:
                    first_empty = line
                line = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"line {line} has a stray quote ({error}). Put such a cell in double quotes, and double those in it"
            ) from error


def _is_filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _peek_rows(text: IO[str], separator: str, is_padded: bool = False) -> list[list[str]]:
    """Return the first two filled rows."""
    text.seek(0)
    return list(
        itertools.islice(filter(_is_filled, csv.reader(text, delimiter=separator, skipinitialspace=is_padded)), 2)
    )


def _choose_separator(tops: Mapping[str, list[list[str]]], usual: str) -> str:
    """Return the first separator that splits both rows alike, since names and text may hold any of them."""
    widths = {separator: [len(row) for row in rows] or [0] for separator, rows in tops.items()}
    alike = (separator for separator, counts in widths.items() if counts[0] == counts[-1] > 1)
    return next(alike, max(widths, key=lambda separator: (widths[separator][0], separator == usual)))


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


class _ColumnParser:
    """Converts a table's cells a chunk at a time, and remembers what needs a note or a check at the end."""

    def __init__(self, header: Sequence[str], allows_decimal_comma: bool) -> None:
        self._header = header
        self._allows_decimal_comma = allows_decimal_comma
        self._decimal_marks: set[str] = set()
        self._ambiguous: dict[str, str] = {}
        """For a point and for a comma, the first cell in which it may group thousands."""
        self.notes: dict[tuple[str, int], str] = {}

    def parse(self, selection: Selection, columns: Sequence[Sequence[str]], lines: Sequence[int]) -> Array:
        matrix = np.empty((len(lines), len(selection.positions)), selection.dtype.storage)
        for i, position in enumerate(selection.positions):
            parse = self._parse_text if selection.dtype is DType.STRING else self._parse_numbers
            matrix[:, i] = parse(selection, position, columns[position], lines)
        return matrix

    def _parse_text(self, selection: Selection, position: int, cells: Sequence[str], lines: Sequence[int]) -> Array:
        texts = np.array(cells, STRINGS)
        if selection.fills is None:
            return texts
        name = self._header[position]
        if "" in cells:
            fill = texts[texts == ""] = selection.fills.get(position, "")
            note = f"took each empty cell of {name!r} as the text {fill!r}, the first at line {lines[cells.index('')]}"
            self.notes.setdefault(("empty", position), note)
        if ("spaces", position) not in self.notes and tuple(map(str.strip, cells)) != cells:
            line = next(line for line, cell in zip(lines, cells, strict=True) if cell != cell.strip())
            self.notes["spaces", position] = f"kept the spaces around the text of {name!r}, the first at line {line}"
        for oddity, i in text_files.find_oddities(cells).items():
            self.notes.setdefault((oddity, position), f"kept the {oddity} in {name!r}, the first at line {lines[i]}")
        return texts

    def _parse_numbers(self, selection: Selection, position: int, cells: Sequence[str], lines: Sequence[int]) -> Array:
        dtype = selection.dtype
        numerals = cells
        if not selection.classes:
            if self._allows_decimal_comma:
                numerals = self._unify_decimal_marks(position, cells, lines)
            with contextlib.suppress(ValueError, OverflowError):  # the usual case: nothing but plain numbers
                return np.fromiter(map(int if dtype is DType.INTEGER else float, numerals), dtype.storage, len(cells))
        numbers: dict[str, float] = {}
        for line, cell, numeral in zip(lines, cells, numerals, strict=True):
            if numeral not in numbers:
                try:
                    numbers[numeral] = self._parse_cell(selection, position, numeral.strip(), line)
                except ValueError as error:
                    raise ValueError(f"{self._locate(position, line, cell)} {error}") from None
        return np.fromiter(map(numbers.get, numerals), dtype.storage, len(cells))

    def _parse_cell(self, selection: Selection, position: int, numeral: str, line: int) -> float:
        if selection.classes:
            return selection.classes.find(numeral)
        if not numeral or csv_files.MISSING.fullmatch(numeral):
            if position not in (selection.fills or ()):
                advice = "remove the row" if selection.fills is None else "give a value for all such with --fill"
                raise ValueError(f"is {'a missing value' if numeral else 'empty'}. Fill it in, or {advice}")
            assert selection.fills
            numeral = selection.fills[position]
            note = f"took each missing value of {self._header[position]!r} as {numeral}, the first at line {line}"
            self.notes.setdefault(("empty", position), note)
            problem = f"is missing, and the {numeral!r} of --fill is not"
        else:
            problem = "is not"
        try:
            return csv_files.parse_number(numeral, selection.dtype)
        except (ValueError, ArithmeticError):
            wanted = "a whole number within int64" if selection.dtype is DType.INTEGER else "a number"
            advice = ". If it names a class, list the classes with --labels" if selection.fills is None else ""
            raise ValueError(f"{problem} {wanted}{advice}") from None

    def _unify_decimal_marks(self, position: int, cells: Sequence[str], lines: Sequence[int]) -> Sequence[str]:
        """Return the cells with points for commas, and record which mark is known to stand before decimals."""
        joined = "".join(cells)
        for mark in ".,":
            if mark not in joined:
                continue
            if mark not in self._decimal_marks and any(mark in cell and not _GROUPED.fullmatch(cell) for cell in cells):
                self._decimal_marks.add(mark)
            if mark not in self._ambiguous:
                grouped = next((cell for cell in filter(_GROUPED.fullmatch, cells) if mark in cell), None)
                if grouped:
                    self._ambiguous[mark] = self._locate(position, lines[cells.index(grouped)], grouped)
        return [cell.replace(",", ".") for cell in cells] if "," in joined else cells

    def check_decimal_marks(self) -> None:
        for mark, place in self._ambiguous.items():
            if self._decimal_marks != {mark}:
                raise ValueError(
                    f"{place} has a mark that may group thousands. "
                    "Write commas between values, a point for decimals, and nothing for thousands"
                )

    def _locate(self, position: int, line: int, cell: str) -> str:
        return f"line {line}, column {self._header[position]!r}: {cell[:40]!r}"
