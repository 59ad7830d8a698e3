"""Ops that read a shape, or that add, remove and reorder axes."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import argument_error, as_list, as_tensor, rank_of, read_axes, read_axis
from translator.keras.bare.arithmetic import multiply
from translator.keras.bare.folding import are_constant
from translator.keras.bare.free_sizes import Size, sizes_of, to_lists, to_object_array
from translator.keras.bare.table import bare
from translator.keras.lowering.table import Call, insert_axes


@bare("shape", "shape compat.v1.shape", "Shape VariableShape")
def shape_of(call: Call, x: Any) -> list[Size]:
    return list(to_object_array(x).shape) if are_constant(x) else sizes_of(call, as_tensor(call, x))


@bare("shape", "", "ShapeN")
def shapes_of(call: Call, *xs: Any) -> tuple[list[Size], ...]:
    return tuple(shape_of(call, x) for x in xs)


@bare("size", "size compat.v1.size", "Size", "Size")
def size_of(call: Call, x: Any) -> Any:
    return functools.reduce(functools.partial(multiply, call), shape_of(call, x), 1)


@bare("rank", "rank", "Rank", "Ndim")
def rank(call: Call, x: Any) -> int:
    return rank_of(x)


def expand_axes(call: Call, x: Tensor, axes: Iterable[int]) -> Tensor:
    """Insert axes of size 1, which have these positions in the result."""
    axes = sorted(axes)
    shape = list(x.shape)
    for axis in axes:
        shape.insert(axis, 1)
    if len(axes) > 1 and axes[0] and None not in shape[1:]:
        return call.apply(ops.Reshape(tuple(filter(None, shape[1:]))), x)
    for axis in axes:
        x = insert_axes(call, x, axis)
    return x


def squeeze_axes(call: Call, x: Tensor, axes: Iterable[int]) -> Tensor:
    """Remove axes of size 1."""
    axes = sorted(axes, reverse=True)
    if any(x.shape[axis] not in (1, None) for axis in axes):
        raise argument_error("axis", axes[::-1], "of size 1")
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    if axes and axes[-1] and None not in shape[1:]:
        return call.apply(ops.Reshape(tuple(filter(None, shape[1:]))), x)
    for axis in axes:
        x = call.apply(ops.Reshape((), axis, axis + 1), x)
    return x


@bare("expand_dims", "expand_dims compat.v1.expand_dims", "ExpandDims", "ExpandDims", axis="dim")
def expand_dims(call: Call, x: Any, axis: Any) -> Any:
    axes = [read_axis(rank_of(x) + len(as_list(axis)), position) for position in as_list(axis)]
    if are_constant(x):
        return to_lists(np.expand_dims(to_object_array(x), axes))
    return expand_axes(call, as_tensor(call, x), axes)


@bare("squeeze", "squeeze compat.v1.squeeze", "Squeeze", "Squeeze", axis="squeeze_dims")
def squeeze(call: Call, x: Any, axis: Any = None) -> Any:
    if are_constant(x):
        return to_lists(to_object_array(x).squeeze(None if axis in (None, []) else tuple(read_axes(x, axis))))
    x = as_tensor(call, x)
    if axis not in (None, []):
        return squeeze_axes(call, x, read_axes(x, axis))
    if None in x.shape:
        call.warnings.append(f"{call.name!r} squeezes no free axis, though the source does when the batch or that is 1")
    return squeeze_axes(call, x, (axis for axis, size in enumerate(x.shape) if size == 1))


@bare("transpose", "transpose compat.v1.transpose", "Transpose", "Transpose", axes="perm")
def transpose(call: Call, x: Any, axes: Any = None) -> Any:
    unchanged = list(range(rank_of(x)))
    order = unchanged[::-1] if axes is None else [read_axis(rank_of(x), axis) for axis in as_list(axes)]
    if are_constant(x):
        return to_lists(to_object_array(x).transpose(order))
    return x if order == unchanged else call.apply(ops.Transpose(tuple(order)), as_tensor(call, x))


@bare("transpose", "linalg.matrix_transpose", "", "Swapaxes")
def swap_axes(call: Call, x: Any, axis1: Any = -2, axis2: Any = -1) -> Any:
    x = as_tensor(call, x)
    order = list(range(x.rank))
    i, j = read_axis(x.rank, axis1), read_axis(x.rank, axis2)
    order[i], order[j] = j, i
    return transpose(call, x, order)


@bare("transpose", "", "", "Moveaxis")
def move_axes(call: Call, x: Any, source: Any, destination: Any) -> Any:
    x = as_tensor(call, x)
    sources, destinations = ([read_axis(x.rank, axis) for axis in as_list(axes)] for axes in (source, destination))
    order = [axis for axis in range(x.rank) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return transpose(call, x, order)
