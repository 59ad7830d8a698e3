"""Ops that broadcast, tile, fill or count: they make a tensor of a given shape."""

from typing import Any

import numpy as np

from nnlib.common import DType
from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import argument_error, as_list, as_tensor, read_axis, read_integer, read_sizes
from translator.keras.bare.axes import expand_axes
from translator.keras.bare.casting import convert_to_tensor
from translator.keras.bare.free_sizes import FreeSize, Size, sizes_of, to_lists, to_object_array
from translator.keras.bare.table import Lower, bare
from translator.keras.lowering.table import Call


def fill_like(call: Call, like: Tensor, value: Any) -> Tensor:
    """Broadcast `value` to the shape of `like`.

    It is a Where with two equal branches, because multiplying by zero would keep a NaN.
    """
    value = as_tensor(call, value)
    return call.apply(ops.Where(), like, value, value)


def _shape_carrier(call: Call, shape: list[Size], axis: int) -> Tensor:
    """Return a tensor to broadcast against, with the batch size of `shape`, its free size at `axis`, and else 1."""
    size = shape[axis]
    if not isinstance(size, FreeSize) or not size.source:
        raise argument_error("a size", size)
    x, source_axis = size.source
    if sizes_of(call, x)[0] != shape[0] or bool(source_axis) != bool(axis):
        raise argument_error("a size", size)
    for other in range(1, x.rank):
        if other != source_axis and x.shape[other] != 1:
            x = call.apply(ops.StridedSlice(other, stop=1), x)
    return call.apply(ops.Reshape(tuple(-1 if i == axis else 1 for i in range(1, len(shape)))), x)


def _prepend_axes(call: Call, x: Any, rank: int) -> Tensor:
    """Put axes of size 1 in front of `x`, until it has `rank` axes."""
    if isinstance(x, Tensor):
        return expand_axes(call, x, range(rank - x.rank))
    array = to_object_array(x)
    new_axes = (np.newaxis,) * (rank - array.ndim)
    return as_tensor(call, to_lists(array[*new_axes, ...]))


@bare("broadcast_to", "broadcast_to", "BroadcastTo", "BroadcastTo")
def broadcast_to(call: Call, x: Any, shape: Any) -> Tensor:
    y = _prepend_axes(call, x, len(as_list(shape)))
    old = sizes_of(call, y)
    # Keras 3 writes None for a free size, which can only be the operand's own.
    new = read_sizes("shape", [a if b is None and a != 1 else b for a, b in zip(old, as_list(shape), strict=True)])
    for axis, (old_size, size) in reversed(list(enumerate(zip(old, new, strict=True)))):
        if old_size == 1 and isinstance(size, FreeSize):
            y = y if y.shape[axis] is None else fill_like(call, _shape_carrier(call, new, axis), y)
        elif old_size == 1 and size != 1:
            y = call.apply(ops.Tile(axis, read_integer("shape", size)), y)
        elif old_size != size and not (axis == 0 and isinstance(old_size, FreeSize)):
            raise argument_error("shape", shape, f"one to which {old} broadcasts")
    return y


@bare("tile", "tile", "Tile", "Tile", repeats="multiples")
def tile(call: Call, x: Any, repeats: Any) -> Tensor:
    counts = read_sizes("the number of copies", repeats)
    y = _prepend_axes(call, x, len(counts))
    counts = [1] * (y.rank - len(counts)) + counts
    for axis, count in enumerate(counts):
        if count != 1 and not (isinstance(count, FreeSize) and y.shape[axis] == 1):
            y = call.apply(ops.Tile(axis, read_integer("the number of copies", count)), y)
    if any(isinstance(count, FreeSize) for count in counts):
        pairs = zip(sizes_of(call, y), counts, strict=True)
        y = broadcast_to(call, y, [count if isinstance(count, FreeSize) else size for size, count in pairs])
    return y


@bare("repeat", "repeat", "", "Repeat")
def repeat(call: Call, x: Any, repeats: Any, axis: Any = None) -> Tensor:
    y = as_tensor(call, x)
    axis, counts = read_axis(y.rank, axis), read_sizes("repeats", repeats)
    if len(counts) != 1:
        raise argument_error("repeats", repeats, "one number")
    if y.shape[axis] == 1:
        return tile(call, y, [counts[0] if i == axis else 1 for i in range(y.rank)])
    y = call.apply(ops.Tile(axis + 1, read_integer("repeats", counts[0])), expand_axes(call, y, [axis + 1]))
    return call.apply(ops.Flatten(axis, axis + 2), y)


@bare("fill", "fill", "Fill")
def fill(call: Call, shape: Any, value: Any) -> Tensor:
    return broadcast_to(call, value, shape)


@bare("fill", "", "", "FullLike")
def full_like(call: Call, x: Any, fill_value: Any, dtype: Any = None) -> Any:
    x = as_tensor(call, x)
    if dtype is None:
        value = as_tensor(call, fill_value)
        return fill_like(call, x, call.as_integers(value) if x.dtype is DType.INTEGER else call.as_floats(value))
    return convert_to_tensor(call, fill_like(call, x, fill_value), dtype)


def _make_full(value: float) -> Lower:
    return lambda call, shape, dtype=None: convert_to_tensor(call, fill(call, shape, value), dtype)


def _make_full_like(value: float) -> Lower:
    return lambda call, x, dtype=None: full_like(call, x, value, dtype)


bare("zeros", "zeros")(_make_full(0.0))
bare("ones", "ones")(_make_full(1.0))
bare("zeros", "zeros_like compat.v1.zeros_like", "ZerosLike", "ZerosLike")(_make_full_like(0.0))
bare("ones", "ones_like compat.v1.ones_like", "OnesLike", "OnesLike")(_make_full_like(1.0))


@bare("range", "range", "Range")
def arange(call: Call, start: Any, limit: Any = None, delta: Any = 1, dtype: Any = "int32") -> Any:
    bounds = (0, start, delta) if limit is None else (start, limit, delta)
    steps = range(*(read_integer("a bound", bound) for bound in bounds))
    if not 0 < len(steps) <= 2**24:
        raise argument_error("its length", len(steps), f"from 1 to {2**24}")
    return convert_to_tensor(call, as_tensor(call, np.arange(steps.start, steps.stop, steps.step)), dtype)
