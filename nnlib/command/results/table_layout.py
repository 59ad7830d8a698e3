"""The columns of a prediction as a table, which its CSV and Parquet files have in common."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from nnlib.command.results.printing import TopKPrinter
from nnlib.common.arrays import Array
from nnlib.common.dtypes import DType
from nnlib.data.by_name import list_names
from nnlib.data.input_files import SampleFiles
from nnlib.storage.manifest import Manifest

AddedColumn = tuple[str, Array, DType]


class KeptColumns(Protocol):
    def select(self, rows: range) -> tuple[dict[str, Any], Array]:
        """Return the input's columns to copy for these rows, and for each row whether its results are null."""


@dataclass(frozen=True)
class KeptText:
    """The columns of a CSV file, as they are written."""

    columns: Mapping[str, Array]

    def select(self, rows: range) -> tuple[dict[str, Any], Array]:
        return {name: cells[rows.start : rows.stop] for name, cells in self.columns.items()}, np.zeros(len(rows), bool)


@dataclass(frozen=True)
class TableLayout:
    source: SampleFiles
    manifest: Manifest
    kept: KeptColumns
    ranker: TopKPrinter | None
    """With one, each sample's best class gets a column."""

    def arrange(self, rows: range, results: Mapping[str, Array]) -> tuple[dict[str, Any], list[AddedColumn], Array]:
        """Return the kept columns, the new ones, and in which rows the latter are null."""
        check_row_for_each(results, len(rows))
        kept, is_null = self.kept.select(rows)
        added: list[AddedColumn] = []
        if self.source.images:
            files = np.array([str(self.source.locate_sample(row)) for row in rows], object)
            added.append(("file", files, DType.STRING))
        added += [(name, y, self._type_of(name, y)) for name, y in results.items()]
        if self.ranker:
            best = self.ranker.best_labels(rows, results)
            added += [(f"{name}_label", labels, DType.STRING) for name, labels in best.items()]
        return kept, added, is_null

    def _type_of(self, name: str, y: Array) -> DType:
        """Only the manifest tells booleans from floats. An edit may have changed any other type."""
        held_as = {"O": DType.STRING, "i": DType.INTEGER}.get(y.dtype.kind, DType.FLOAT)
        is_boolean = self.manifest.output_types.get(name) is DType.BOOLEAN
        return DType.BOOLEAN if is_boolean and held_as is DType.FLOAT else held_as

    def finish(self, header: Sequence[str], destination: Path) -> str:
        if self.ranker:
            self.ranker.finish()
        count = self.source.count
        return f"Wrote {list_names(header)} for {count:,} sample{'s' if count > 1 else ''} to {destination}"


def check_row_for_each(results: Mapping[str, Array], count: int) -> None:
    for name, y in results.items():
        if y.shape[:1] != (count,):
            raise ValueError(
                f"output {name!r} is {y.shape} for {count:,} samples, so it has no row for each. Write a .npz"
            )


def make_distinct(headings: Iterable[str], taken: Iterable[str] = (), fold: Callable[[str], str] = str) -> list[str]:
    """Give a heading that is taken a further "_". Two are the same if `fold` spells them alike."""
    seen = set(map(fold, taken))
    distinct = []
    for heading in headings:
        while fold(heading) in seen:
            heading += "_"
        seen.add(fold(heading))
        distinct.append(heading)
    return distinct
