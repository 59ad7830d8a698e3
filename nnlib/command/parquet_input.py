"""Running a model over a Parquet table, a batch of rows at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

# The first import names the extra if PyArrow is missing.
from nnlib.arrow import conversion, matching, samples  # isort: skip

import numpy as np
import pyarrow as pa

from nnlib.arrow.parquet_files import ParquetTable
from nnlib.arrow.samples import ShapeGroup
from nnlib.command import streaming
from nnlib.command.flags.shared import check_not_inputs
from nnlib.command.messages import print_notes
from nnlib.command.results.destination import Destination
from nnlib.command.results.table_layout import check_row_for_each
from nnlib.common.arrays import Array
from nnlib.common.dtypes import DType
from nnlib.data.batching import find_dependence
from nnlib.data.file_errors import name_file_in_errors
from nnlib.data.image_options import ImageOptions
from nnlib.data.input_files import SampleFiles
from nnlib.data.table_columns import ColumnOptions, split_columns
from nnlib.net import Net
from nnlib.storage.manifest import Manifest

_MOST_ROWS = 2**16


class ParquetInputs:
    """A table that holds all of a model's inputs. `notes` say what was skipped, assumed and done."""

    def __init__(
        self,
        paths: Sequence[Path],
        manifest: Manifest,
        options: ColumnOptions,
        for_images: ImageOptions,
        trained_with: ImageOptions,
        means: Mapping[str, Array],
        keep: Sequence[str],
        destination: Destination,
    ) -> None:
        self.notes: list[str] = []
        self.table = table = ParquetTable(paths, self.notes)
        _check_outside(destination, paths, table)
        names = [*manifest.inputs, *manifest.outputs]
        columns = matching.TypedColumns(table.schema, names, table.unordered_columns, "--column INPUT=COLUMN")
        with name_file_in_errors(paths[0]):
            self._kept = list(dict.fromkeys(columns.spell(split_columns(columns, keep), "--keep asks for it")))
            options = replace(options, reserved=self._kept)
            completed = for_images.completed_by(trained_with)
            self._inputs = columns.bind_inputs(manifest.inputs, options, lambda _: completed, means, self.notes)
            samples.check_options_apply(for_images, self._inputs)
            self._fills = columns.parse_fills(options.fills, self._inputs)
        self._read = list(dict.fromkeys(name for bound in self._inputs for name in bound.names))
        if destination.kind == ".parquet" and not keep:
            self._kept = [name for name in table.schema.names if name not in self._read]

        self.sources = [
            SampleFiles(name, spec, paths, table.files, table.counts) for name, spec in manifest.inputs.items()
        ]
        for source, bound in zip(self.sources, self._inputs, strict=True):
            source.preprocessing = bound.preprocessing
        self.primary = next((source for source in self.sources if source.preprocessing), self.sources[0])
        self._manifest = manifest
        self._destination = destination
        self._is_dependent = find_dependence(manifest) is not None
        self._current: tuple[int, pa.RecordBatch, Array] | None = None
        """The batch whose results are being written: its first row, its columns, and which results are null."""

    def predict(self, net: Net, on_jvm: bool, progress: streaming.PredictionProgress) -> Iterator[streaming.Prediction]:
        """Yield the results of runs of rows, in order. Zeros stand in for null results."""
        start = null_count = 0
        placeholders = self._make_placeholders()
        names = list(dict.fromkeys(self._read + self._kept))
        for batch in self.table.read_batches(names, self._count_rows_at_once(on_jvm)):
            progress.begin(range(start, start + len(batch)))
            groups = samples.read_naming_row(self._read_groups, batch, start, self.table.name_row)
            if self._is_dependent and len(groups) > 1:
                raise ValueError(
                    f"the rows of {self.table.name} differ in shape, but this model takes them as one batch"
                )
            results = [self._predict_group(net, group, start) for group in groups]
            is_null = np.ones(len(batch), bool)
            for group in groups:
                is_null[group.rows] = False
            self._current = start, batch, is_null
            if len(groups) == 1 and not is_null.any():
                yield range(start, start + len(batch)), results[0]
            else:
                for rows, outputs in _restore_order(groups, results, len(batch), placeholders):
                    yield range(start + rows.start, start + rows.stop), outputs
            if results:
                placeholders = {name: y[:0].copy() for name, y in results[-1].items() if y.ndim}
            start += len(batch)
            null_count += is_null.sum()
        if null_count:
            progress.close()
            print_notes([f"The results of {null_count:,} of {start:,} rows are null, since an input is. See --fill."])

    def _count_rows_at_once(self, on_jvm: bool) -> int | None:
        manifest = self._manifest
        if self._is_dependent and (manifest.states or not manifest.whole_batch_outputs):
            return None
        shapes = [*(spec.shape for spec in manifest.inputs.values()), *manifest.outputs.values()]
        if on_jvm:
            return samples.count_rows_at_once(shapes, streaming.JVM_PIECE)
        return min(samples.count_rows_at_once(shapes), _MOST_ROWS)

    def _make_placeholders(self) -> dict[str, Array]:
        """Return no results, in the outputs' shapes and types as far as the manifest knows them."""
        types = self._manifest.output_types
        return {
            name: np.empty([0, *(size or 1 for size in shape[1:])], types.get(name, DType.FLOAT).storage)
            for name, shape in self._manifest.outputs.items()
        }

    def _read_groups(self, batch: pa.RecordBatch) -> list[ShapeGroup]:
        batch = matching.fill_nulls(batch, self._fills)
        if self._is_dependent:
            samples.refuse_nulls(batch, self._read, "In this model, the other rows' results depend on it. See --fill")
        elif not self._destination.is_table:
            samples.refuse_nulls(batch, self._read, "For a null result, write a .parquet or a .csv. Or see --fill")
        return samples.read_groups(batch, self._inputs)

    def _predict_group(self, net: Net, group: ShapeGroup, start: int) -> Mapping[str, Array]:
        try:
            return streaming.predict_by_name(net, group.inputs)
        except ValueError as error:
            raise ValueError(f"{self.table.name_row(start + group.rows[0])} or a later one: {error}") from error

    def select(self, rows: range) -> tuple[dict[str, Any], Array]:
        """Return the kept columns of the rows that `predict` gave last, and whose results are null."""
        assert self._current
        start, batch, is_null = self._current
        within = slice(rows.start - start, rows.stop - start)
        kept = {name: batch.column(name)[within] for name in self._kept}
        if self._destination.kind == ".csv":
            kept = {name: _convert_to_text(name, column) for name, column in kept.items()}
        return kept, is_null[within]


def _check_outside(destination: Destination, paths: Sequence[Path], table: ParquetTable) -> None:
    if destination.path and destination.kind == ".parquet":
        check_not_inputs([destination.path], table.files, "-o")
        for path in paths:
            if destination.path.resolve().is_relative_to(path.resolve()):
                raise ValueError(f"{destination.path} would become a part of the table {path}. Write it elsewhere")


def _convert_to_text(name: str, column: pa.Array) -> Array:
    try:
        return conversion.cast_scalars(column, pa.string()).fill_null("").to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        raise ValueError(f"column {name!r} is {column.type}, which a CSV file cannot keep. Write a .parquet") from None


def _restore_order(
    groups: Sequence[ShapeGroup], results: Sequence[Mapping[str, Array]], count: int, placeholders: Mapping[str, Array]
) -> Iterator[streaming.Prediction]:
    """Yield `count` rows in runs whose outputs have one shape. A row that is in no group gets zeros."""
    by_shapes: dict[tuple[tuple[int, ...], ...], list[int]] = {}
    for number, (group, outputs) in enumerate(zip(groups, results, strict=True)):
        check_row_for_each(outputs, len(group.rows))
        by_shapes.setdefault(tuple(y.shape[1:] for y in outputs.values()), []).append(number)
    if not groups:
        yield range(count), {name: _make_zeros(y, count) for name, y in placeholders.items()}
        return

    joined = []
    kind_of_row = np.full(count, -1)
    place_of_row = np.zeros(count, int)
    for kind, numbers in enumerate(by_shapes.values()):
        joined.append({name: np.concatenate([results[number][name] for number in numbers]) for name in results[0]})
        rows = np.concatenate([groups[number].rows for number in numbers])
        kind_of_row[rows] = kind
        place_of_row[rows] = np.arange(len(rows))

    scored = np.flatnonzero(kind_of_row >= 0)
    runs = np.split(scored, np.flatnonzero(np.diff(kind_of_row[scored])) + 1)
    edges = [0, *(run[0] for run in runs[1:]), count]
    for run, start, stop in zip(runs, edges, edges[1:], strict=False):
        outputs = {}
        for name, y in joined[kind_of_row[run[0]]].items():
            outputs[name] = _make_zeros(y, stop - start)
            outputs[name][run - start] = y[place_of_row[run]]
        yield range(start, stop), outputs


def _make_zeros(like: Array, count: int) -> Array:
    return np.full((count, *like.shape[1:]), "" if like.dtype.hasobject else 0, like.dtype)
