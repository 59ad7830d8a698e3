"""Writing a prediction as a CSV file, with a row for each sample."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from nnlib.command.results.printing import TopKPrinter
from nnlib.common.arrays import Array
from nnlib.common.dtypes import is_text
from nnlib.common.escaping import disarm_formula
from nnlib.data.by_name import list_names
from nnlib.data.input_files import InputFiles

_CELLS_PER_WRITE = 2**16
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]|^\s*$')


class CsvWriter:
    """Appends each piece to a file in `scratch`, which replaces `destination` only when it is whole."""

    def __init__(
        self,
        inputs: InputFiles,
        scratch: Path,
        destination: Path,
        kept: Mapping[str, Array],
        ranker: TopKPrinter | None,
    ) -> None:
        """`kept` holds columns of the input to copy. With a `ranker`, each sample's best class gets a column."""
        self._source = inputs.primary
        self._partial = scratch / "whole"
        self._destination = destination
        self._kept = kept
        self._ranker = ranker
        self._header: list[str] = []

    def add(self, rows: range, results: Mapping[str, Array]) -> None:
        for name, y in results.items():
            if y.shape[:1] != (len(rows),):
                raise ValueError(
                    f"output {name!r} is {y.shape} for {len(rows):,} samples, so it has no row for each. Write a .npz"
                )
        blocks = [(name, column[rows.start : rows.stop]) for name, column in self._kept.items()]
        if self._source.images:
            blocks.append(("file", np.array([str(self._source.locate_sample(row)) for row in rows], object)))
        blocks += results.items()
        if self._ranker:
            blocks += [(f"{name}_label", labels) for name, labels in self._ranker.best_labels(rows, results).items()]
        matrices = [array.reshape(len(rows), -1) for _, array in blocks]
        header = _name_columns((name, matrix.shape[1]) for (name, _), matrix in zip(blocks, matrices, strict=True))
        if self._header and header != self._header:
            raise ValueError(
                f"{self._source.locate_sample(rows.start)} gives {len(header):,} columns, and those before it "
                f"{len(self._header):,}. One table cannot hold both: run them one by one"
            )
        with self._partial.open("a", encoding="utf-8", newline="") as file:
            if not self._header:
                self._header = header
                file.write(",".join(map(format_text, header)) + "\n")
            step = 1 + _CELLS_PER_WRITE // len(header)
            for start in range(0, len(rows), step):
                parts = [_format_rows(matrix[start : start + step]) for matrix in matrices if matrix.size]
                file.write("\n".join(map(",".join, zip(*parts, strict=True))) + "\n")

    def finish(self) -> str:
        if self._ranker:
            self._ranker.finish()
        self._destination.parent.mkdir(parents=True, exist_ok=True)
        self._partial.replace(self._destination)
        count = self._source.count
        return f"Wrote {list_names(self._header)} for {count:,} sample{'s' if count > 1 else ''} to {self._destination}"


def _name_columns(widths: Iterable[tuple[str, int]]) -> list[str]:
    """Head each array with NAME, or with NAME_0, NAME_1 and so on. A heading that is taken gets a further "_"."""
    header: dict[str, None] = {}
    for name, width in widths:
        for heading in [name] if width == 1 else (f"{name}_{i}" for i in range(width)):
            while heading in header:
                heading += "_"
            header[heading] = None
    return list(header)


def _format_rows(matrix: Array) -> Sequence[str]:
    """Return each row's cells, joined. A number gets the fewest digits that give it back."""
    if is_text(matrix):
        return [",".join(map(format_text, row)) for row in matrix.tolist()]
    return list(map(",".join, matrix.astype(str).tolist()))


def format_text(text: str) -> str:
    text = disarm_formula(text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
