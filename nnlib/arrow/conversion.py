"""Converting between Arrow columns and NumPy arrays, with no Python object for each number."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nnlib.arrow.column_types import is_file_struct, is_list, is_vector
from nnlib.common.arrays import Array
from nnlib.common.dtypes import DType
from nnlib.data import by_name, image_files
from nnlib.data.preprocessing import Preprocessing
from nnlib.storage.manifest import Input

_ARROW_TYPES = {
    DType.FLOAT: pa.float32(),
    DType.INTEGER: pa.int64(),
    DType.BOOLEAN: pa.bool_(),
    DType.STRING: pa.string(),
}
_SPARSE, _DENSE = 0, 1
"""The field `type` of Spark's Vector, whose other fields are `size`, `indices` and `values`."""


class RaggedSamples(NamedTuple):
    """A column's samples, which may differ in shape."""

    values: Array
    """All of them, flat, one sample after the other."""
    shapes: Array
    """(samples, axes)."""

    def stack(self, rows: Array) -> Array:
        """Return some samples that have one shape as a batch. `rows` is in ascending order."""
        shape = self.shapes[rows[0]]
        if len(rows) == len(self.shapes):
            return self.values.reshape(len(rows), *shape)
        sizes = self.shapes.prod(axis=1)
        starts = np.cumsum(sizes) - sizes
        return self.values[starts[rows, None] + np.arange(shape.prod())].reshape(len(rows), *shape)


def find_nulls(column: pa.Array) -> Array:
    """Return for each row whether it is null, or holds a null at any depth."""
    if is_file_struct(column.type):
        return find_nulls(pc.struct_field(column, "bytes")) & find_nulls(pc.struct_field(column, "path"))
    is_null = column.is_null().to_numpy(zero_copy_only=False, writable=True)
    if is_list(column.type):
        elements = column.flatten()
        if elements.null_count or is_list(elements.type):
            rows = np.repeat(np.arange(len(column)), _list_lengths(column))
            is_null[rows[find_nulls(elements)]] = True
    return is_null


def filter_rows(column: pa.Array, kept: pa.BooleanArray) -> pa.Array:
    try:
        return column.filter(kept)
    except pa.ArrowNotImplementedError:  # for string_view and binary_view, at any depth
        return pa.array(itertools.compress(column.to_pylist(), kept.to_pylist()), column.type)


def _list_lengths(lists: pa.Array) -> Array:
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype("int64")


def read_samples(column: pa.Array, spec: Input, preprocessing: Preprocessing | None = None) -> RaggedSamples:
    """Read a column that has no nulls. With `preprocessing`, it holds image files."""
    if preprocessing:
        with image_files.ignore_pillow_warnings():
            images = [decode_image(content, preprocessing) for content in read_files(column)]
        return RaggedSamples(np.concatenate(images, axis=None), np.array([image.shape[1:] for image in images]))
    if is_vector(column.type):
        return _read_vectors(column, by_name.sample_size(spec.shape))
    return _read_lists(column, spec.dtype)


def read_files(column: pa.Array) -> list[bytes]:
    """Return the content of each file in a column that has no nulls."""
    contents = pc.struct_field(column, "bytes") if is_file_struct(column.type) else column
    if contents.null_count:
        raise ValueError("an image has only a path, which is never followed. Embed the files' bytes in the table")
    return contents.to_pylist()


@contextlib.contextmanager
def describe_file_in_errors(content: bytes) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"of the file of {len(content):,} bytes that starts with {content[:12]!r}, {error}") from None


def decode_image(content: bytes, preprocessing: Preprocessing) -> Array:
    with describe_file_in_errors(content):
        image_files.read_header(content)  # which refuses 16 bits a channel
        return preprocessing.apply(image_files.read(content))


def _read_vectors(column: pa.StructArray, expected_size: int | None) -> RaggedSamples:
    kinds, stated_sizes, indices, stored = column.flatten()
    is_sparse = kinds.to_numpy() == _SPARSE
    counts = _list_lengths(stored)
    sizes = np.where(is_sparse, stated_sizes.fill_null(0).to_numpy(), counts)
    if expected_size and (sizes != expected_size).any():  # before a sparse one of any size is filled in
        raise ValueError(f"a Vector has {sizes[sizes != expected_size][0]} values, but must have {expected_size}")
    stored_values = stored.flatten().to_numpy()
    if not is_sparse.any():
        return RaggedSamples(stored_values, sizes[:, None])

    values = np.zeros(sizes.sum())
    is_from_sparse = np.repeat(is_sparse, counts)
    values[np.repeat(~is_sparse, sizes)] = stored_values[~is_from_sparse]
    places = indices.filter(is_sparse).flatten().to_numpy()
    is_outside = (places < 0) | (places >= np.repeat(sizes[is_sparse], counts[is_sparse]))
    if is_outside.any():  # Spark does not check a file's Vectors, and the value would land in another row
        raise ValueError(f"a sparse Vector has the index {places[is_outside][0]}, which lies outside it")
    starts = np.repeat((np.cumsum(sizes) - sizes)[is_sparse], counts[is_sparse])
    values[starts + places] = stored_values[is_from_sparse]
    return RaggedSamples(values, sizes[:, None])


def _read_lists(column: pa.Array, dtype: DType) -> RaggedSamples:
    """Read nested lists, or scalars."""
    shapes = np.empty((len(column), 0), "int64")
    while is_list(column.type):
        lengths = _list_lengths(column)
        rows = np.repeat(np.arange(len(shapes)), shapes.prod(axis=1))
        sizes = np.zeros(len(shapes), "int64")
        sizes[rows] = lengths
        if (is_ragged := lengths != sizes[rows]).any():
            first = is_ragged.argmax()
            raise ValueError(f"a row holds arrays of {lengths[first]} and of {sizes[rows[first]]} elements. Pad them")
        shapes = np.column_stack([shapes, sizes])
        column = column.flatten()
    column = _decode_dictionary(column)
    if pa.types.is_decimal(column.type):
        column = _convert_decimals(column, dtype)
    return RaggedSamples(column.to_numpy(zero_copy_only=False), shapes)


def _decode_dictionary(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def cast_scalars(column: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    """Convert single values to text, int64 or double. Only the last may round."""
    column = _decode_dictionary(column)
    is_float = pa.types.is_floating(arrow_type)
    if is_float and pa.types.is_decimal(column.type):
        return _convert_decimals(column, DType.FLOAT)
    return column.cast(arrow_type, safe=not is_float)


def _convert_decimals(decimals: pa.Array, dtype: DType) -> pa.Array:
    if dtype is not DType.INTEGER:
        return decimals.cast(pa.string()).cast(pa.float64())  # a direct cast may miss a whole number by a digit
    try:
        return decimals.cast(pa.int64())
    except pa.ArrowInvalid:
        raise ValueError("the model takes integers there, but a decimal has a fraction or passes 64 bits") from None


def write_lists(array: Array, dtype: DType) -> pa.Array:
    """Return a batch as a column of scalars, or of lists that nest as its samples do."""
    return _nest(array, _ARROW_TYPES[dtype])


def _nest(array: Array, element_type: pa.DataType) -> pa.Array:
    is_text = pa.types.is_string(element_type)
    column = pa.array(array.ravel(), element_type if is_text else None).cast(element_type)
    for axis in reversed(range(1, array.ndim)):
        offsets = np.arange(math.prod(array.shape[:axis]) + 1) * array.shape[axis]
        column = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), column)
    return column


def write_vectors(array: Array) -> pa.StructArray:
    """Return a batch as a column of Spark's dense Vectors."""
    count = len(array)
    matrix = array.reshape(count, math.prod(array.shape[1:]))
    fields = {
        "type": pa.array(np.full(count, _DENSE, "int8")),
        "size": pa.nulls(count, pa.int32()),
        "indices": pa.nulls(count, pa.list_(pa.int32())),
        "values": _nest(matrix, pa.float64()),
    }
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))
