"""Layers that take or give positions. Those count from 0, and are integers or floats that hold whole numbers."""

import math
from contextvars import ContextVar
from typing import NamedTuple

from nnlib.common.arrays import Array, axis_back, axis_last, float_type, namespace, to_indices
from nnlib.common.dtypes import is_integer
from nnlib.reference.scattering import Targets, sum_by_index

__all__ = ["embedding", "embedding_backward", "gather", "gather_backward", "one_hot", "top_k"]


class TableLookup(NamedTuple):
    table: Array
    rows: Array
    gradients: Array
    """One for each of `rows`, which may repeat."""
    dtable: Array


recorded_lookups: ContextVar[list[TableLookup] | None] = ContextVar("recorded_lookups", default=None)
"""Where `embedding_backward` notes its terms, for an optimizer that takes each use of a row apart."""


def embedding(indices: Array, table: Array) -> Array:
    """Look up the row of `table` for each index, on a new last axis."""
    return table.take(to_indices("an index", indices, len(table)), axis=0)


def embedding_backward(dout: Array, indices: Array, table: Array) -> Array:
    """Return dtable, the gradient of `embedding`."""
    rows = to_indices("an index", indices, len(table)).ravel()
    gradients = dout.reshape(len(rows), -1)
    dtable = sum_by_index(gradients, Targets(rows, len(table))).reshape(table.shape)
    if (lookups := recorded_lookups.get()) is not None:
        lookups.append(TableLookup(table, rows, gradients, dtable))
    return dtable


def _as_lookup(x: Array, indices: Array, axis: int, batch_axes: int) -> tuple[Array, Array]:
    """Return the rows, as (groups, count), and `x` as (groups, size, outer, inner), which flattens to their table."""
    axis = range(x.ndim)[axis]
    if x.shape[:batch_axes] != indices.shape[:batch_axes]:
        raise ValueError(f"the first {batch_axes} axes of {x.shape} and of the indices {indices.shape} differ")
    if not indices.size:
        raise ValueError(f"nothing is taken from axis {axis} of {x.shape}")
    groups = math.prod(x.shape[:batch_axes])
    size = x.shape[axis]
    rows = to_indices("an index", indices, size).reshape(groups, -1) + size * namespace(x).arange(groups)[:, None]
    return rows, x.reshape(groups, math.prod(x.shape[batch_axes:axis]), size, -1).swapaxes(1, 2)


def gather(x: Array, indices: Array, *, axis: int = 0, batch_axes: int = 0) -> Array:
    """Take the cells at `indices` along `axis`, which gives way to the axes of `indices`.

    The two share their first `batch_axes` axes, along which each part of `x` has indices of its own.
    """
    rows, table = _as_lookup(x, indices, axis, batch_axes)
    taken = table.reshape(-1, *table.shape[2:])[rows].swapaxes(1, 2)
    return taken.reshape(x.shape[:axis] + indices.shape[batch_axes:] + x.shape[axis:][1:])


def gather_backward(dout: Array, x: Array, indices: Array, *, axis: int = 0, batch_axes: int = 0) -> Array:
    """Return dx, the gradient of `gather`. Only the shape of `x` is read."""
    rows, table = _as_lookup(x, indices, axis, batch_axes)
    groups, size, outer, inner = table.shape
    dtaken = dout.reshape(groups, outer, -1, inner).swapaxes(1, 2)
    dtable = embedding_backward(dtaken, rows, table.reshape(groups * size, -1))
    return dtable.reshape(table.shape).swapaxes(1, 2).reshape(x.shape)


def one_hot(indices: Array, *, depth: int) -> Array:
    """Return on a new last axis a 1 at each index. One outside 0 to depth - 1 gives only zeros."""
    return (indices[..., None] == namespace(indices).arange(depth, dtype=indices.dtype)).astype(float_type(indices))


def top_k(x: Array, *, k: int = 1, axis: int = -1, last_wins: bool = False, integers: bool = False) -> Array:
    """Return the positions of the `k` largest along `axis`, largest first.

    Of equal ones the first comes first, or with `last_wins` the last. They are floats, and NaN for a line that holds a
    NaN. With `integers` they are int64, and such a line raises ValueError.
    """
    xp = namespace(x)
    lines = axis_last(x, axis)
    if not 0 < k <= lines.shape[-1]:
        raise ValueError(f"k is {k}, but the axis has {lines.shape[-1]} cells")
    scores = lines[..., ::-1] if last_wins else lines
    if k == 1:
        positions = scores.argmax(axis=-1, keepdims=True)
    else:
        descending = ~scores if is_integer(scores) else -scores  # the least integer has no negative
        positions = xp.argsort(descending, axis=-1, kind="stable")[..., :k]
    if last_wins:
        positions = lines.shape[-1] - 1 - positions
    has_nan = xp.isnan(lines).any(axis=-1, keepdims=True)
    if integers and has_nan.any():
        raise ValueError("the model takes the position of the largest of values that hold NaN")
    if integers:
        return axis_back(positions.astype("int64"), axis)
    return axis_back(xp.where(has_nan, xp.nan, positions.astype(float_type(x))), axis)
