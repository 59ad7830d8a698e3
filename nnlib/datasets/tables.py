"""A Parquet table or a Spark DataFrame as a data set.

Neither can give a row on demand, so the columns in use are read once, checked, and copied to a `RowStore`. An epoch
then has the order that it would have on arrays.
"""

import contextlib
import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

# The first import names the extra if PyArrow is missing.
from nnlib.arrow import conversion, matching, samples  # isort: skip

import numpy as np
import pyarrow as pa

from nnlib.arrow.parquet_files import ParquetTable
from nnlib.arrow.samples import BoundInput
from nnlib.common.arrays import Array, Generator
from nnlib.common.dispatch import using
from nnlib.common.dtypes import DType
from nnlib.data import by_name, image_files, table_columns
from nnlib.data.image_options import ImageOptions, TrainedOn
from nnlib.data.preprocessing import Preprocessing
from nnlib.data.sources import ColumnChoice, TableSource, is_spark_frame
from nnlib.data.table_columns import ColumnOptions
from nnlib.datasets import table_targets
from nnlib.datasets.consumer import Consumer
from nnlib.datasets.images import complete_options
from nnlib.datasets.protocol import Dataset, IndexedDataset, count_before_split
from nnlib.datasets.read_ahead import decode_each
from nnlib.datasets.row_store import RowStore
from nnlib.datasets.table_targets import ClassTarget, NumberTarget
from nnlib.storage.manifest import Input, Keys

if TYPE_CHECKING:
    from nnlib.arrow.dataframes import DataFrameTable

_MOST_ROWS = 2**14


def open_table(consumer: Consumer, source: TableSource) -> IndexedDataset:
    notes: list[str] = []
    table: ParquetTable | DataFrameTable
    if is_spark_frame(source.table):
        from nnlib.arrow import dataframes  # pyspark is an extra

        table = dataframes.DataFrameTable(source.table)
    else:
        table = ParquetTable(source.table, notes)
    try:
        reader = _RowReader(consumer, source, table.schema, table.unordered_columns, notes)
    except ValueError as error:
        raise ValueError(f"{table.name}: {error}") from None
    for note in notes:
        consumer.add_note(note)

    store = RowStore()
    with contextlib.ExitStack() as on_failure, image_files.ignore_pillow_warnings():
        on_failure.callback(store.close)
        with contextlib.closing(table.read_batches(reader.columns, reader.rows_at_once)) as batches:
            for batch in batches:
                if not store.count:  # the first row sets the shapes that all must have
                    samples.read_naming_row(reader.read, batch[:1], 0, table.name_row)
                store.append(samples.read_naming_row(reader.read, batch, store.count, table.name_row))
        if not store.count:
            raise ValueError(f"{table.name} holds no rows")
        dataset = _TableRows(store, reader)
        on_failure.pop_all()
    return dataset


def _resolve_choice(what: str, choice: ColumnChoice | None, names: Collection[str], keys: Keys) -> dict[str, list[str]]:
    """Return the chosen columns by input or by target."""
    if choice is None:
        return {}
    if not isinstance(choice, Mapping):
        if len(names) != 1:
            raise ValueError(f"the model has the {what}s {list(names)}, so give a dict from {what} to column")
        choice = {next(iter(names)): choice}
    owners = {spelling: name for name in names for spelling in keys.spellings(name)}
    if unknown := [name for name in choice if name not in owners]:
        raise ValueError(f"the model has {by_name.describe_missing(what, unknown, names, names)}")
    if not all(map(len, choice.values())):
        raise ValueError(f"each {what} needs at least one column")
    return {owners[name]: [columns] if isinstance(columns, str) else list(columns) for name, columns in choice.items()}


class _RowReader:
    """Turns a table's batches into the arrays to store: one for each input, each target, and any weights."""

    def __init__(
        self, consumer: Consumer, source: TableSource, schema: pa.Schema, unordered: Collection[str], notes: list[str]
    ) -> None:
        self.consumer = consumer
        self._source = source
        manifest = consumer.manifest
        option = "--column INPUT=COLUMN, or inputs= of nnlib.data.table"
        columns = matching.TypedColumns(schema, [*manifest.inputs, *consumer.targets], unordered, option)
        self.targets = self._bind_targets(columns)
        self.weight = columns.spell([source.weight], "weight= asks for it") if source.weight else []
        table_targets.check_holds_numbers(columns, self.weight, "weights")
        if self.weight and not self.targets:
            raise ValueError("weight= is for the targets that you give, and this network makes its own")
        reserved = [name for target in self.targets for name in target.columns] + self.weight
        chosen = _resolve_choice("input", source.inputs, manifest.inputs, manifest.input_keys)
        earlier = consumer.trained_on.columns
        options = ColumnOptions(
            manifest.input_keys, chosen, source.fills, reserved, () if set(earlier) & set(reserved) else earlier
        )
        self.inputs = columns.bind_inputs(manifest.inputs, options, self.complete_options, consumer.read_means(), notes)
        samples.check_options_apply(source.images, self.inputs)
        self._fills = columns.parse_fills(source.fills, self.inputs)
        self._unfilled = reserved
        self.columns = list(dict.fromkeys([name for bound in self.inputs for name in bound.names] + reserved))
        shapes = [spec.shape for spec in manifest.inputs.values()] + [form.shape for form in consumer.targets.values()]
        self.rows_at_once = min(samples.count_rows_at_once(shapes), _MOST_ROWS)
        self._first_shapes: dict[str, tuple[int, ...]] = {}

    def complete_options(self, spec: Input) -> ImageOptions:
        return complete_options(self._source.images, self.consumer, is_caffe=spec.transform.bgr)

    def _bind_targets(self, columns: matching.TypedColumns) -> list[NumberTarget | ClassTarget]:
        consumer = self.consumer
        keys = consumer.manifest.output_keys
        classes = self._source.classes
        chosen = _resolve_choice("target", self._source.targets, consumer.targets, keys)
        advice = "Name the column of each target with --target, or with target= of nnlib.data.table"
        targets: list[NumberTarget | ClassTarget] = []
        for name, form in consumer.targets.items():
            wanted = table_columns.find_columns(columns, name, form.shape, keys, chosen) or [name]
            names = columns.spell(wanted, advice, consumer.manifest.inputs)
            first = columns.type_of(names[0])
            numbers_are_names = classes or table_targets.has_numbers_as_names(consumer, form)
            is_listed = numbers_are_names and len(consumer.targets) == 1 and first.element == "number"
            if len(names) == 1 and not first.depth and (first.element == "string" or is_listed):
                targets.append(ClassTarget(consumer, name, names[0], classes))
            else:
                targets.append(NumberTarget(consumer, name, columns, names))
        named = [target.name for target in targets if isinstance(target, ClassTarget)]
        if len(named) > 1:
            raise ValueError(f"the targets {named} hold names, but a model keeps one list of classes. Give numbers")
        if classes and not named:
            raise ValueError("classes are listed, but no target is one column of names")
        return targets

    def read(self, batch: pa.RecordBatch) -> list[Array]:
        samples.refuse_nulls(batch, self._unfilled, "Remove the row")
        batch = matching.fill_nulls(batch, self._fills)
        samples.refuse_nulls(batch, self.columns, "Remove the row, or fill it in, as --fill does")
        arrays = [self._read_input(batch, bound) for bound in self.inputs]
        for target in self.targets:
            arrays.append(target.read(batch))
            self._check_shape(f"target {target.name}", target.columns, arrays[-1].shape[1:])
        if self.weight:
            arrays.append(table_targets.read_numbers(batch, self.weight))
            self._check_shape("weights", self.weight, arrays[-1].shape[1:])
        return arrays

    def _read_input(self, batch: pa.RecordBatch, bound: BoundInput) -> Array:
        role = f"input {bound.input_name}"
        if bound.preprocessing:
            with samples.name_column_in_errors(*bound.names):
                contents = conversion.read_files(batch.column(bound.names[0]))
                sizes = {_measure_image(content, bound.preprocessing) for content in contents}
            for size in sizes:
                self._check_shape(role, bound.names, size)
            return np.array(contents, object)
        arrays = [group.inputs[bound.input_name] for group in samples.read_groups(batch, [bound])]
        for x in arrays:
            self._check_shape(role, bound.names, x.shape[1:])
        if bound.spec.dtype is DType.FLOAT:
            by_column = arrays[0].reshape(len(batch), len(bound.names), -1)
            for position, name in enumerate(bound.names):
                with samples.name_column_in_errors(name):
                    table_targets.check_finite(by_column[:, position])
        return arrays[0]

    def _check_shape(self, role: str, columns: Sequence[str], shape: tuple[int, ...]) -> None:
        first = self._first_shapes.setdefault(role, shape)
        if shape != first:
            raise ValueError(
                f"column {by_name.list_names(columns)} is {shape}, but {first} in the first row. To share a batch, "
                "rows need one shape: pad arrays, and resize images"
            )


def _measure_image(content: bytes, preprocessing: Preprocessing) -> tuple[int, ...]:
    with conversion.describe_file_in_errors(content):
        return preprocessing.size_for(image_files.read_header(content, must_be_whole=True).upright_size)


class _TableRows(IndexedDataset):
    def __init__(self, store: RowStore, reader: _RowReader) -> None:
        self._store = store
        self._reader = reader
        self._rows = range(store.count)
        self._images = [bound for bound in reader.inputs if bound.preprocessing]
        # A thread that reads many small rows only contends with the engine for the interpreter's lock.
        self.reads_ahead = self.applies_transform = bool(self._images)
        known = reader.consumer.trained_on
        self._named = next((target for target in reader.targets if isinstance(target, ClassTarget)), None)
        classes = self._named.choose_classes() if self._named else ()
        if self._images:
            known = TrainedOn.of(known.classes, reader.complete_options(self._images[0].spec))
        columns = tuple(reader.inputs[0].names) if len(reader.inputs) == 1 else ()
        self.trained_on = replace(known, classes=classes or known.classes, columns=columns)

    def __len__(self) -> int:
        return len(self._rows)

    def permute(self, rng: Generator) -> Array:
        """Return what `rng.permutation` would, in half of its memory or less."""
        order = np.arange(len(self), dtype=np.min_scalar_type(len(self)))
        rng.shuffle(order)
        return order

    def read_rows(self, rows: Array | slice, rng: Callable[[], Generator], training: bool) -> Any:
        first = self._rows.start
        rows = slice(first + rows.start, first + rows.stop) if isinstance(rows, slice) else first + rows.astype("int64")
        arrays = iter(self._store.read(rows))
        x = {bound.input_name: self._decode(next(arrays), bound) for bound in self._reader.inputs}
        y = {target.name: target.encode(next(arrays)) for target in self._reader.targets}
        return x, y or None, next(arrays, None)

    def _decode(self, stored: Array, bound: BoundInput) -> Array:
        preprocessing = bound.preprocessing
        if preprocessing is None:
            return stored

        def decode(content: bytes) -> Array:
            with using(self._reader.consumer.mode):
                return conversion.decode_image(content, preprocessing)

        with samples.name_column_in_errors(*bound.names):
            return np.concatenate(decode_each(decode, stored))

    def describe(self) -> str:
        steps = [bound.preprocessing.describe() for bound in self._images if bound.preprocessing]
        rows = f"rows {self._rows.start} to {self._rows.stop} of a table"
        classes = [f"classes {self._named.class_of_number.tolist()}"] if self._named else []
        return ", ".join([rows, self._store.describe(), *classes, *steps])

    def split(self, share: float) -> tuple[Dataset, Dataset]:
        """Hold out the last `share` of the rows, as of arrays."""
        count = count_before_split(share, len(self))
        return self._select(self._rows[:count]), self._select(self._rows[count:])

    def _select(self, rows: range) -> Dataset:
        part = copy.copy(self)
        part._rows = rows
        return part
