"""Choosing which columns of a typed table feed which input, by the rules for a CSV file's."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

import pyarrow as pa

from nnlib.arrow import conversion, samples
from nnlib.arrow.column_types import ColumnType
from nnlib.arrow.samples import BoundInput
from nnlib.common.arrays import Array
from nnlib.common.dtypes import DType
from nnlib.common.shapes import show_shape
from nnlib.data import by_name, csv_files, table_columns
from nnlib.data.image_options import ImageOptions
from nnlib.data.table_columns import ColumnOptions
from nnlib.data.tables import NamedColumns
from nnlib.storage.manifest import Input

_ID_OR_TARGET = re.compile(r"(?i:id|.*[_ ]id|label|target)|.*[a-z]I[dD]")


class TypedColumns(NamedColumns):
    """A schema's columns. The `unordered` ones, such as an index, feed an input only by their names."""

    def __init__(self, schema: pa.Schema, names: Collection[str], unordered: Collection[str], option: str) -> None:
        """`names` are the model's. `option` is how the user chooses an input's columns."""
        super().__init__(schema.names, names)
        self._schema = schema
        self._model_names = {name.lower() for name in names}
        self._unordered = {*unordered, *csv_files.INDEX_HEADINGS}
        self._option = option

    def spell(self, columns: Sequence[str], advice: str, others: Collection[str] = ()) -> list[str]:
        """Return the columns' names as the table has them."""
        return [self.header[position] for position in table_columns.locate_columns(self, columns, advice, others)]

    def type_of(self, column: str) -> ColumnType:
        return ColumnType.of(self._schema.field(self.find(column)))

    def bind_inputs(
        self,
        inputs: Mapping[str, Input],
        options: ColumnOptions,
        image_options: Callable[[Input], ImageOptions],
        means: Mapping[str, Array],
        notes: list[str],
    ) -> list[BoundInput]:
        """Find and check the columns of each input. `means` holds the source's mean images."""
        bound = []
        for name, columns in self._find_inputs(inputs, options, notes).items():
            spec = inputs[name]
            preprocessing = None
            if len(columns) == 1 and self.type_of(columns[0]).holds_images_for(spec):
                preprocessing = samples.choose_preprocessing(columns[0], spec, image_options(spec), means.get(name))
                notes.append(f"The images in column {columns[0]!r} are {preprocessing.describe()}.")
            else:
                self._check_types(columns, name, spec)
            bound.append(BoundInput(columns, columns, name, spec, preprocessing))
        return bound

    def _find_inputs(
        self, inputs: Mapping[str, Input], options: ColumnOptions, notes: list[str]
    ) -> dict[str, list[str]]:
        named = {
            name: table_columns.find_columns(self, name, spec.shape, options.keys, options.chosen)
            for name, spec in inputs.items()
        }
        if len(inputs) == 1 and not any(named.values()):
            ((name, spec),) = inputs.items()
            is_as_in_training = options.trained_on and all(column in self for column in options.trained_on)
            columns = options.trained_on if is_as_in_training else self._choose_remainder(spec, options.reserved)
            if columns:
                notes.append(f"Took {by_name.list_names(columns)} as input {name!r}.")
                return {name: self.spell(columns, "")}
            advice = f"Input {name!r} is {show_shape(spec.shape)}. Choose its columns with {self._option}"
        else:
            advice = f"For other names than the inputs', give {self._option}"
        wanted = [column for name, columns in named.items() for column in columns or [name]]
        table_columns.locate_columns(self, wanted, advice, options.reserved)  # names all that are missing at once
        return {name: self.spell(columns, advice) for name, columns in named.items()}

    def _choose_remainder(self, spec: Input, reserved: Collection[str]) -> list[str]:
        """Return what an only input takes of the columns that have no other use, or none if that is not plain."""
        taken = {*reserved, *self._unordered}
        unused = [field for field in self._schema if field.name not in taken]
        whole_samples = [field.name for field in unused if _may_hold_samples(ColumnType.of(field), spec)]
        if whole_samples:
            return whole_samples if len(whole_samples) == 1 else []
        names = [field.name for field in unused]
        if any(_ID_OR_TARGET.fullmatch(name) or name.lower() in self._model_names for name in names):
            return []  # it would silently stand in for a column that is missing
        return names if by_name.sample_size(spec.shape) in (None, len(names)) else []

    def _check_types(self, columns: Sequence[str], name: str, spec: Input) -> None:
        is_scalar = len(columns) > 1 or (None in spec.shape[1:] and not self.type_of(columns[0]).depth)
        try:
            if not is_scalar:
                self.type_of(columns[0]).check_feeds(columns[0], name, spec)
                return
            for column in columns:
                self.type_of(column).check_elements(column, name, spec)
        except TypeError as error:  # of a file, and not of an argument
            raise ValueError(str(error)) from None
        self.check_scalars(columns, f"input {name!r}")
        if by_name.sample_size(spec.shape) not in (None, len(columns)):
            raise ValueError(f"input {name!r} is {show_shape(spec.shape)}, so it cannot take {len(columns)} columns")

    def check_scalars(self, columns: Sequence[str], what: str) -> None:
        for column in columns:
            if self.type_of(column).depth:
                spelling = self.type_of(column).spelling
                raise ValueError(f"column {column!r} is {spelling}, but each of several for {what} must hold one value")

    def parse_fills(self, values: Sequence[str], inputs: Sequence[BoundInput]) -> dict[str, pa.Scalar]:
        """Return the values of --fill by column. One without a column is for all numbers."""
        named = {}
        for value in values:
            column, is_named, fill = value.rpartition("=")
            named[self.spell([column], "--fill takes NUMBER or COLUMN=VALUE")[0] if is_named else None] = fill
        fills = {}
        for bound in inputs:
            dtype = bound.spec.dtype
            for column in bound.names:
                if bound.preprocessing or self.type_of(column).depth:
                    if column in named:
                        raise ValueError(f"--fill is for columns of single values, and {column!r} is none")
                elif column in named or (None in named and dtype is not DType.STRING):
                    fills[column] = _parse_fill(named[column if column in named else None], column, dtype)
        return fills


def _may_hold_samples(column: ColumnType, spec: Input) -> bool:
    """Whether a column stands out from an id or a label as an input's: it holds images, arrays or the only text."""
    if column.element == "null" or not column.has_elements_for(spec):
        return column.holds_images_for(spec)
    takes_one_text = spec.dtype is DType.STRING and by_name.sample_size(spec.shape) in (None, 1)
    return column.depth > 0 or takes_one_text


def _parse_fill(text: str, column: str, dtype: DType) -> pa.Scalar:
    if dtype is DType.STRING:
        return pa.scalar(text)
    try:
        return pa.scalar(csv_files.parse_number(text, dtype))
    except (ValueError, ArithmeticError):
        wanted = "a whole number within int64" if dtype is DType.INTEGER else "a number"
        raise ValueError(f"for column {column!r}, the {text!r} of --fill is not {wanted}") from None


def fill_nulls(batch: pa.RecordBatch, fills: Mapping[str, pa.Scalar]) -> pa.RecordBatch:
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    for name, fill in fills.items():
        if columns[name].null_count:
            with samples.name_column_in_errors(name):
                columns[name] = conversion.cast_scalars(columns[name], fill.type).fill_null(fill)
    return pa.record_batch(columns)
