"""Gathers, and the ops that sort. An index out of range is an error, as in TensorFlow on a CPU."""

import itertools
from typing import Any

from nnlib.common import DType
from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import (
    apply_op,
    argument_error,
    as_tensor,
    holds_integers,
    rank_of,
    read_axis,
    read_integer,
)
from translator.keras.bare.arithmetic import add, multiply, negative
from translator.keras.bare.axes import move_axes, shape_of, squeeze_axes
from translator.keras.bare.filling import arange, broadcast_to
from translator.keras.bare.folding import are_constant, is_small
from translator.keras.bare.free_sizes import FreeSize, to_lists, to_object_array
from translator.keras.bare.logic import less, where
from translator.keras.bare.reshaping import reshape
from translator.keras.bare.slicing import get_item, make_span
from translator.keras.bare.table import bare
from translator.keras.config.nodes import find_leaves
from translator.keras.lowering.table import Call, known_size


def _are_fixed(indices: Any) -> bool:
    return are_constant(indices) and not find_leaves(FreeSize, indices)


def _as_slice(indices: Any) -> Any:
    """Return the index or the slice that takes the same cells as these fixed indices, or None if there is none."""
    if rank_of(indices) == 0:
        return indices
    if rank_of(indices) == 1 and all(b == a + 1 for a, b in itertools.pairwise(indices)):
        return make_span(indices[0], indices[-1] + 1)
    return None


def _index_axis(call: Call, x: Any, axis: int, entry: Any) -> Any:
    return get_item(call, x, [make_span()] * axis + [entry])


@bare("take", "gather compat.v1.gather", "Gather GatherV2 ResourceGather")
def gather(call: Call, x: Any, indices: Any, axis: Any = None, batch_dims: Any = 0, dtype: Any = None) -> Any:
    """Lower tf.gather. `dtype` only repeats the type of a variable."""
    batch_axes = read_integer("batch_dims", batch_dims)
    if batch_axes < 0:
        batch_axes += rank_of(indices)
    axis = read_axis(rank_of(x), batch_axes if axis is None else axis)
    if not holds_integers(indices):
        raise argument_error("the indices' type", "a float", "an integer")
    if _are_fixed(indices):
        positions = to_object_array(indices).astype("int64")
        size = shape_of(call, x)[axis]
        outside = (positions < 0) | (isinstance(size, int) and positions >= size)
        if outside.any():
            raise argument_error("an index", positions[outside].item(0), f"within the {size} cells of axis {axis}")
        if not batch_axes and are_constant(x):
            table = to_object_array(x)
            if is_small([positions.size, *table.shape[:axis], *table.shape[axis + 1 :]]):
                return to_lists(table.take(positions, axis))
        entry = _as_slice(indices) if not batch_axes and isinstance(size, int) else None
        if entry is not None:
            return _index_axis(call, x, axis, entry)
    x = as_tensor(call, x)
    if x.rank == 2 and axis == 0 and not x.batched:
        return apply_op(call, ops.Embedding(), indices, x)
    return apply_op(call, ops.Gather(axis, batch_axes), x, indices)


@bare("take", "nn.embedding_lookup compat.v1.nn.embedding_lookup")
def embedding_lookup(call: Call, table: Any, ids: Any, *, partition_strategy: Any = None) -> Any:
    """Lower a lookup in one table, which has no partitions."""
    return gather(call, table, ids)


def _wrap_negative(call: Call, x: Any, indices: Any, axis: int) -> Any:
    """Count negative indices from the end, as Keras does."""
    return where(call, less(call, indices, 0), add(call, indices, shape_of(call, x)[axis]), indices)


@bare("take", "", "", "Take")
def take(call: Call, x: Any, indices: Any, axis: Any = None) -> Any:
    axis = read_axis(rank_of(x), 0 if axis is None and rank_of(x) == 1 else axis)
    if type(indices) is int:
        return _index_axis(call, x, axis, indices)
    return gather(call, x, _wrap_negative(call, x, indices, axis), axis)


@bare("take", "", "", "TakeAlongAxis")
def take_along_axis(call: Call, x: Any, indices: Any, axis: Any = None) -> Any:
    x = as_tensor(call, x)
    axis = read_axis(x.rank, axis)
    indices = as_tensor(call, _wrap_negative(call, x, indices, axis))
    if indices.rank != x.rank:
        raise argument_error("the number of axes of the indices", indices.rank, str(x.rank))
    x_shape, indices_shape = shape_of(call, x), shape_of(call, indices)
    common = [b if a == 1 else a for a, b in zip(x_shape, indices_shape, strict=True)]
    takes_whole_rows = set(indices_shape[axis + 1 :]) <= {1}

    def stretch(operand: Tensor, shape: list[Any]) -> Any:
        own_axes = range(axis, x.rank) if takes_whole_rows else [axis]
        return broadcast_to(call, operand, [n if n != 1 or i in own_axes else common[i] for i, n in enumerate(shape)])

    x, indices = stretch(x, x_shape), stretch(indices, indices_shape)
    if takes_whole_rows:
        return gather(call, x, squeeze_axes(call, indices, range(axis + 1, x.rank)), axis, axis)
    return _gather_along(call, x, indices, axis)


def _gather_along(call: Call, x: Tensor, indices: Tensor, axis: int) -> Any:
    """Take one cell for each index. The two have the same sizes on all axes but `axis`."""
    last = x.rank - 1
    y = gather(call, move_axes(call, x, axis, last), move_axes(call, indices, axis, last), last, last)
    return move_axes(call, y, last, axis)


@bare("take", "gather_nd compat.v1.gather_nd", "GatherNd ResourceGatherNd")
def gather_nd(call: Call, x: Any, indices: Any, batch_dims: Any = 0, dtype: Any = None) -> Any:
    """Lower tf.gather_nd as a gather from the axes that it indexes, merged into one."""
    first = read_integer("batch_dims", batch_dims)
    depth = read_integer("the size of the indices' last axis", shape_of(call, indices)[-1])
    shape = shape_of(call, x)
    if depth == 1:
        return gather(call, x, get_item(call, indices, [..., 0]), first, first)
    merged_size: Any = 1
    merged_index = None
    for position in range(depth):
        size = shape[first + position]
        # Looking an index up among the valid ones checks it. Merged, a wrong one could reach another line.
        index = gather(call, arange(call, size), get_item(call, indices, [..., position]))
        merged_index = index if merged_index is None else add(call, multiply(call, merged_index, size), index)
        merged_size = multiply(call, merged_size, size)
    merged = reshape(call, x, [*shape[:first], merged_size, *shape[first + depth :]])
    return gather(call, merged, merged_index, first, first)


@bare("top_k", "math.top_k nn.top_k", "TopKV2", "TopK", is_sorted="sorted")
def top_k(call: Call, x: Any, k: Any = 1, is_sorted: Any = True, is_stable: Any = True) -> tuple[Any, Tensor]:
    """Return the values and the positions. They are always sorted, and of equal ones the first comes first."""
    x = as_tensor(call, x)
    positions = call.apply(ops.TopK(read_integer("k", k), integers=True), x)
    if x.dtype is not DType.INTEGER:
        call.integer_type = "int32"
    call.suffixes = ["indices"]
    return _gather_along(call, x, positions, x.rank - 1), positions


@bare("sort", "argsort")
def argsort(call: Call, x: Any, axis: Any = -1, direction: Any = "ASCENDING", stable: Any = True) -> Tensor:
    x = as_tensor(call, x)
    axis = read_axis(x.rank, axis)
    call.integer_type = "int32"
    scores = negative(call, x) if direction == "ASCENDING" else x
    return call.apply(ops.TopK(known_size(x, axis), axis, integers=True), scores)


@bare("sort", "sort")
def sort(call: Call, x: Any, axis: Any = -1, direction: Any = "ASCENDING") -> Any:
    x = as_tensor(call, x)
    positions = argsort(call, x, axis, direction)
    call.integer_type = None
    return _gather_along(call, x, positions, read_axis(x.rank, axis))


# To Keras no axis means the flattened batch, which is refused.
bare("sort", "", "", "Argsort")(lambda call, x, axis=None: argsort(call, x, axis))
bare("sort", "", "", "Sort")(lambda call, x, axis=None: sort(call, x, axis))
