"""Writing a prediction as a CSV file, with a row for each sample."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nnlib.command.results.destination import move_into_place
from nnlib.command.results.table_layout import TableLayout, make_distinct
from nnlib.common.arrays import Array
from nnlib.common.dtypes import is_text
from nnlib.common.escaping import disarm_formula

_CELLS_PER_WRITE = 2**16
_EMPTY_ROW = '""'
"""Readers skip an empty line."""
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]|^\s*$')


class CsvWriter:
    """Appends each piece to a file in `scratch`, which replaces `destination` only when it is whole."""

    def __init__(self, layout: TableLayout, scratch: Path, destination: Path) -> None:
        self._layout = layout
        self._partial = scratch / "whole"
        self._destination = destination
        self._header: list[str] = []

    def add(self, rows: range, results: Mapping[str, Array]) -> None:
        kept, added, is_null = self._layout.arrange(rows, results)
        blocks = [*kept.items(), *((name, array) for name, array, _ in added)]
        matrices = [array.reshape(len(rows), -1) for _, array in blocks]
        widths = [(name, matrix.shape[1]) for (name, _), matrix in zip(blocks, matrices, strict=True)]
        header = make_distinct(heading for name, width in widths for heading in _name_columns(name, width))
        if self._header and header != self._header:
            raise ValueError(
                f"{self._layout.source.locate_sample(rows.start)} gives {len(header):,} columns, and those before it "
                f"{len(self._header):,}. One table cannot hold both: run them one by one"
            )
        with self._partial.open("a", encoding="utf-8", newline="") as file:
            if not self._header:
                self._header = header
                file.write(",".join(map(format_text, header)) + "\n")
            step = 1 + _CELLS_PER_WRITE // len(header)
            for start in range(0, len(rows), step):
                chunk = slice(start, start + step)
                parts = [_format_rows(matrix[chunk]) for matrix in matrices[: len(kept)]]
                parts += [
                    _format_results(matrix[chunk], is_null[chunk]) for matrix in matrices[len(kept) :] if matrix.size
                ]
                lines = map(",".join, zip(*parts, strict=True))
                file.write("".join(f"{line or _EMPTY_ROW}\n" for line in lines))

    def finish(self) -> str:
        move_into_place(self._partial, self._destination)
        return self._layout.finish(self._header, self._destination)


def _name_columns(name: str, width: int) -> list[str]:
    return [name] if width == 1 else [f"{name}_{i}" for i in range(width)]


def _format_results(matrix: Array, is_null: Array) -> list[str]:
    lines = _format_rows(matrix)
    for row in np.flatnonzero(is_null):
        lines[row] = "," * (matrix.shape[1] - 1)
    return lines


def _format_rows(matrix: Array) -> list[str]:
    """Return each row's cells, joined. A number gets the fewest digits that give it back."""
    if is_text(matrix):
        return [",".join(map(format_text, row)) for row in matrix.tolist()]
    return list(map(",".join, matrix.astype(str).tolist()))


def format_text(text: str) -> str:
    text = disarm_formula(text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
