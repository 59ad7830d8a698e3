"""Reading Arrow batches as a model's inputs, with errors that name the column."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from nnlib.arrow import conversion
from nnlib.arrow.conversion import RaggedSamples
from nnlib.common.arrays import Array
from nnlib.common.dtypes import DType
from nnlib.common.shapes import Shape, show_shape
from nnlib.data import by_name, validation
from nnlib.data.image_options import ImageOptions
from nnlib.data.preprocessing import Preprocessing
from nnlib.data.strings import as_strings
from nnlib.storage.manifest import Input

VALUES_AT_ONCE = 2**23
"""Of the inputs and outputs, since a batch of image files or sparse Vectors grows a lot when it is read."""
_ASSUMED_SIZE = 512
"""Of a free axis."""

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class BoundInput:
    """The column that holds an input's samples, or a column for each of a sample's values."""

    names: Sequence[str]
    keys: Sequence[str | int]
    """Their names or positions in a batch."""
    input_name: str
    spec: Input
    preprocessing: Preprocessing | None = None
    """If the column holds image files."""


class ShapeGroup(NamedTuple):
    """Rows that can share a batch. Padding the others instead would change their results."""

    rows: Array
    inputs: dict[str, Array]


def choose_preprocessing(column: str, spec: Input, options: ImageOptions, stored_mean: Array | None) -> Preprocessing:
    try:
        return Preprocessing.choose(spec, options, stored_mean)
    except ValueError as error:
        raise ValueError(f"column {column!r} is binary, and so holds image files, but {error}") from None


def check_options_apply(options: ImageOptions, inputs: Sequence[BoundInput]) -> None:
    if options != ImageOptions() and not any(bound.preprocessing for bound in inputs):
        raise ValueError(
            "preprocess, mean, scale and resize apply to binary columns of image files only; "
            "arrays go to the model as they are"
        )


def count_rows_at_once(shapes: Iterable[Shape], values: int = VALUES_AT_ONCE) -> int:
    """Return for how many rows the tensors of these shapes hold about so many values."""
    return max(1, values // sum(math.prod(size or _ASSUMED_SIZE for size in shape[1:]) for shape in shapes))


def read_groups(batch: pa.RecordBatch, inputs: Sequence[BoundInput]) -> list[ShapeGroup]:
    """Return the batch's samples by their shapes. A row with a null among its inputs is in no group."""
    is_null = np.any([conversion.find_nulls(batch.column(key)) for bound in inputs for key in bound.keys], axis=0)
    complete_rows = np.flatnonzero(~is_null)
    if not complete_rows.size:
        return []
    kept = pa.array(~is_null) if is_null.any() else None
    samples = [_read_input(batch, bound, kept) for bound in inputs]
    groups = []
    for rows in _group_by_shape(samples):
        arrays = [_shape_samples(each.stack(rows), bound) for each, bound in zip(samples, inputs, strict=True)]
        by_input = {bound.input_name: x for bound, x in zip(inputs, arrays, strict=True)}
        groups.append(ShapeGroup(complete_rows[rows], by_input))
    return groups


def _read_input(batch: pa.RecordBatch, bound: BoundInput, kept: pa.BooleanArray | None) -> RaggedSamples:
    parts = []
    for name, key in zip(bound.names, bound.keys, strict=True):
        column = batch.column(key) if kept is None else conversion.filter_rows(batch.column(key), kept)
        with name_column_in_errors(name):
            samples = conversion.read_samples(column, bound.spec, bound.preprocessing)
            parts.append(samples._replace(values=_convert_values(samples.values, bound)))
    if len(parts) == 1:
        return parts[0]
    matrix = np.column_stack([part.values for part in parts])
    return RaggedSamples(matrix.ravel(), np.full((len(matrix), 1), len(parts)))


def _convert_values(values: Array, bound: BoundInput) -> Array:
    what = f"input {bound.input_name!r}"
    if bound.spec.dtype is DType.STRING:
        return as_strings(what, values)
    if bound.spec.dtype is DType.INTEGER:
        validation.check_integers(what, values)
    with np.errstate(over="ignore"):
        return values.astype(bound.spec.dtype.storage, copy=False)


def _group_by_shape(samples: Sequence[RaggedSamples]) -> list[Array]:
    shapes = np.hstack([each.shapes for each in samples])
    if (shapes == shapes[0]).all():
        return [np.arange(len(shapes))]
    kinds, kind_of_row = np.unique(shapes, axis=0, return_inverse=True)
    return [np.flatnonzero(kind_of_row.ravel() == kind) for kind in range(len(kinds))]


def _shape_samples(array: Array, bound: BoundInput) -> Array:
    """Return the samples in the input's shape, or raise a ValueError that names their column."""
    spec = bound.spec
    if array.ndim == 1 and None in spec.shape[1:]:  # a sequence of one value
        array = array[:, None]
    left_out = spec.shape[array.ndim :]
    x = array.reshape(*array.shape, *left_out) if set(left_out) == {1} else validation.unflatten_samples(array, spec)
    if x.size and validation.shape_fits(x.shape, spec):
        return x
    size = by_name.sample_size(spec.shape)
    if array.ndim == 2 and size:
        reason = f"a row has {array.shape[1]} values, but the input {bound.input_name!r} takes {size}"
    elif not x.size:
        reason = f"a row is empty, but the input {bound.input_name!r} takes at least one value"
    else:
        reason = f"a row is {x.shape[1:]}, but the input {bound.input_name!r} is {show_shape(spec.shape)}"
        if misplaced := validation.describe_misplaced_channels(x.shape, spec):
            reason += f": {misplaced}"
    raise ValueError(f"column {by_name.list_names(bound.names)}: {reason}")


@contextlib.contextmanager
def name_column_in_errors(*names: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"column {by_name.list_names(names)}: {error}") from None


def refuse_nulls(batch: pa.RecordBatch, columns: Iterable[str], advice: str) -> None:
    for name in columns:
        if conversion.find_nulls(batch.column(name)).any():
            raise ValueError(f"column {name!r} holds a null. {advice}")


def read_naming_row(
    read: Callable[[pa.RecordBatch], _Result], batch: pa.RecordBatch, start: int, name_row: Callable[[int], object]
) -> _Result:
    """Return `read(batch)`. If it fails, bisect the batch, which begins at the row `start`, for the first bad row."""
    try:
        return read(batch)
    except ValueError as error:
        if len(batch) == 1:
            raise ValueError(f"{name_row(start)}: {error}") from None
        failure = error
    half = len(batch) // 2
    read_naming_row(read, batch[:half], start, name_row)
    read_naming_row(read, batch[half:], start + half, name_row)
    raise failure
