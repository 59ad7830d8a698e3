"""Ops that broadcast, tile, fill or count: they make a tensor of a given shape."""

import math
from typing import Any

import numpy as np

from nnlib.common import DType
from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import (
    argument_error,
    as_axis,
    as_list,
    as_tensor,
    count_up_to,
    holds_integers,
    is_number,
    rank_of,
    read_axis,
    read_sizes,
)
from translator.keras.bare.arithmetic import add, divide, floor_divide, multiply, subtract
from translator.keras.bare.axes import expand_dims, shape_of
from translator.keras.bare.casting import convert_to_tensor, to_floats, to_integers
from translator.keras.bare.folding import Lower, are_constant, is_small
from translator.keras.bare.free_sizes import FreeSize, Size, to_lists, to_object_array
from translator.keras.bare.functions import ceil
from translator.keras.bare.reshaping import reshape
from translator.keras.bare.table import bare
from translator.keras.lowering.table import Call

_MAX_RANGE = 2**24


def fill_like(call: Call, like: Tensor, value: Any) -> Tensor:
    """Broadcast `value` to the shape of `like`.

    It is a Where with two equal branches, because multiplying by zero would keep a NaN.
    """
    value = as_tensor(call, value)
    return call.apply(ops.Where(), like, value, value)


def _prepend_axes(call: Call, x: Any, rank: int) -> Any:
    """Put axes of size 1 in front of `x`, until it has `rank` axes."""
    return expand_dims(call, x, list(range(rank - rank_of(x))))


def _stretch_axis(call: Call, x: Any, axis: int, size: Size) -> Any:
    """Repeat `x` along an axis of size 1."""
    if isinstance(size, FreeSize):
        like, like_axis = as_axis(call, size)
        return call.apply(ops.BroadcastLike(axis, like_axis), as_tensor(call, x), like)
    return _tile_axis(call, x, axis, size)


def _tile_axis(call: Call, x: Any, axis: int, count: int) -> Any:
    if count == 1:
        return x
    if are_constant(x):
        array = to_object_array(x)
        if is_small([count, *array.shape]):
            return to_lists(np.tile(array, [count if i == axis else 1 for i in range(array.ndim)]))
    return call.apply(ops.Tile(axis, count), as_tensor(call, x))


def _repeat_and_merge(call: Call, x: Any, axis: int, count: Size, copies_axis: int) -> Any:
    """Put `count` copies on a new axis, before or after `axis`, and merge the two."""
    shape = shape_of(call, x)
    shape[axis] = multiply(call, shape[axis], count)
    return reshape(call, _stretch_axis(call, expand_dims(call, x, copies_axis), copies_axis, count), shape)


@bare("broadcast_to", "broadcast_to", "BroadcastTo", "BroadcastTo")
def broadcast_to(call: Call, x: Any, shape: Any) -> Any:
    y = _prepend_axes(call, x, len(as_list(shape)))
    old = shape_of(call, y)
    # Keras 3 writes None for a free size, which can only be the operand's own.
    new = read_sizes("shape", [a if b is None and a != 1 else b for a, b in zip(old, as_list(shape), strict=True)])
    # The fixed sizes come first, while a constant still folds, and the batch comes last.
    for axis in sorted(range(len(new)), key=lambda axis: (isinstance(new[axis], FreeSize), -axis)):
        if old[axis] == 1:
            y = _stretch_axis(call, y, axis, new[axis])
        elif old[axis] != new[axis] and not (axis == 0 and isinstance(old[axis], FreeSize)):
            raise argument_error("shape", shape, f"one to which {old} broadcasts")
    return y


@bare("broadcast_to", "broadcast_dynamic_shape", "BroadcastArgs", first="shape_x", second="shape_y")
def broadcast_shapes(call: Call, first: Any, second: Any) -> list[Size]:
    """Return the shape to which two shapes broadcast."""
    shapes = [read_sizes("a shape", shape) for shape in (first, second)]
    rank = max(map(len, shapes))
    pairs = list(zip(*([1] * (rank - len(shape)) + shape for shape in shapes), strict=True))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise argument_error("a shape", shapes, "one that broadcasts with the other")
    return [b if a == 1 else a for a, b in pairs]


@bare("tile", "tile", "Tile", "Tile", repeats="multiples")
def tile(call: Call, x: Any, repeats: Any) -> Any:
    counts = read_sizes("the number of copies", repeats)
    y = _prepend_axes(call, x, len(counts))
    counts = [1] * (rank_of(y) - len(counts)) + counts
    for axis, count in reversed(list(enumerate(counts))):
        if isinstance(count, int):
            y = _tile_axis(call, y, axis, count)
        elif shape_of(call, y)[axis] == 1:
            y = _stretch_axis(call, y, axis, count)
        else:
            y = _repeat_and_merge(call, y, axis, count, copies_axis=axis)
    return y


@bare("repeat", "repeat", "", "Repeat")
def repeat(call: Call, x: Any, repeats: Any, axis: Any = None) -> Any:
    axis = read_axis(rank_of(x), 0 if axis is None and rank_of(x) == 1 else axis)
    counts = read_sizes("repeats", repeats)
    if len(counts) != 1:
        raise argument_error("repeats", repeats, "one number")
    if shape_of(call, x)[axis] == 1:
        return _stretch_axis(call, x, axis, counts[0])
    return _repeat_and_merge(call, x, axis, counts[0], copies_axis=axis + 1)


@bare("fill", "fill", "Fill", "Full", shape="dims", value="fill_value")
def fill(call: Call, shape: Any, value: Any, dtype: Any = None) -> Any:
    return broadcast_to(call, convert_to_tensor(call, value, dtype), shape)


@bare("fill", "", "", "FullLike")
def full_like(call: Call, x: Any, fill_value: Any, dtype: Any = None) -> Any:
    if are_constant(x):
        return fill(call, shape_of(call, x), fill_value, dtype or ("int32" if holds_integers(x) else "float32"))
    x = as_tensor(call, x)
    if dtype is None:
        value = as_tensor(call, fill_value)
        return fill_like(call, x, call.as_integers(value) if x.dtype is DType.INTEGER else call.as_floats(value))
    return convert_to_tensor(call, fill_like(call, x, fill_value), dtype)


def _make_full(value: float) -> Lower:
    return lambda call, shape, dtype=None: fill(call, shape, value, dtype)


def _make_full_like(value: float) -> Lower:
    return lambda call, x, dtype=None: full_like(call, x, value, dtype)


bare("zeros", "zeros", "", "Zeros")(_make_full(0.0))
bare("ones", "ones", "", "Ones")(_make_full(1.0))
bare("zeros", "zeros_like compat.v1.zeros_like", "ZerosLike", "ZerosLike")(_make_full_like(0.0))
bare("ones", "ones_like compat.v1.ones_like", "OnesLike", "OnesLike")(_make_full_like(1.0))


@bare("range", "range", "Range", "Arange", limit="stop", delta="step")
def arange(call: Call, start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None) -> Any:
    if limit is None:
        start, limit = 0, start
    if not is_number(delta) or not delta or rank_of(start) or rank_of(limit):
        raise argument_error("the range", [start, limit, delta], "two scalars and a fixed step other than 0")
    span = limit if start == 0 else subtract(call, limit, start)
    are_integers = all(map(holds_integers, (start, limit, delta)))
    if not are_integers:
        count = to_integers(call, ceil(call, divide(call, span, delta)))
    elif delta == 1:
        count = span
    else:
        count = floor_divide(call, add(call, span, delta - int(math.copysign(1, delta))), delta)
    y = _count_from_zero(call, count)
    y = y if are_integers else to_floats(call, y)
    y = y if delta == 1 else multiply(call, y, delta)
    return convert_to_tensor(call, y if start == 0 else add(call, y, start), dtype)


def _count_from_zero(call: Call, count: Any) -> Any:
    if isinstance(count, FreeSize):
        return count_up_to(call, count)
    if isinstance(count, Tensor):
        return call.apply(ops.Arange(), count)
    if count > _MAX_RANGE:
        raise argument_error("its length", count, f"at most {_MAX_RANGE}")
    return list(range(count)) if is_small([count]) else as_tensor(call, np.arange(count))
