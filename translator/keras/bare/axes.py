"""Ops that read a shape, or that regroup and reorder axes."""

from collections.abc import Iterable
from typing import Any

from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import (
    apply_op,
    are_constant,
    argument_error,
    as_list,
    as_tensor,
    read_axes,
    read_axis,
    read_integers,
    read_sizes,
)
from translator.keras.bare.free_sizes import (
    FreeSize,
    Size,
    exact_ratio,
    product_of,
    sizes_of,
    to_lists,
    to_object_array,
)
from translator.keras.bare.table import bare
from translator.keras.lowering.table import Call, insert_axes


@bare("shape", "shape compat.v1.shape", "Shape")
def shape_of(call: Call, x: Any) -> list[Size]:
    return sizes_of(call, as_tensor(call, x))


@bare("size", "size compat.v1.size", "Size", "Size")
def size_of(call: Call, x: Any) -> Any:
    return product_of(shape_of(call, x))


@bare("reshape", "reshape", "Reshape", "Reshape", shape="newshape")
def reshape(call: Call, x: Any, shape: Any) -> Any:
    if are_constant(x):
        return to_lists(to_object_array(x).reshape(read_integers("shape", shape)))
    old = shape_of(call, x)
    new = read_sizes("shape", shape)
    if 0 in new or new.count(-1) > 1:
        raise argument_error("shape", shape, "free of zeros, with one -1 at most")
    if -1 in new:
        new[new.index(-1)] = exact_ratio(product_of(old), product_of([size for size in new if size != -1])) or -1
    if (
        old
        and new
        and isinstance(old[0], FreeSize)
        and product_of(old[1:]) == product_of(new[1:])
        and -1 not in new[1:]
    ):
        new[0] = old[0]  # whatever it says, the source runs only where this is so
    return x if old == new else apply_op(call, _reshape_op(old, new), x)


def _reshape_op(old: list[Size], new: list[Size]) -> ops.Reshape:
    """Return the Reshape from `old` to `new`.

    Only one size can be inferred, so the op leaves alone a common prefix and a common suffix that hold free sizes.
    """
    common = range(min(len(old), len(new)))
    start = max((i + 1 for i in common if isinstance(old[i], FreeSize) and old[: i + 1] == new[: i + 1]), default=0)
    kept = max((i + 1 for i in common[: len(common) - start] if _has_common_free_suffix(old, new, i + 1)), default=0)
    before = old[start : len(old) - kept]
    after = new[start : len(new) - kept]
    shape = []
    for axis, size in enumerate(after):
        if isinstance(size, int):
            shape.append(size)
        else:  # 0 copies the operand's size, and -1 infers it
            shape.append(0 if before[axis : axis + 1] == [size] else -1)
    if shape.count(-1) > 1:
        raise argument_error("shape", new)
    return ops.Reshape(tuple(shape), start, len(old) - kept if kept else None)


def _has_common_free_suffix(old: list[Size], new: list[Size], count: int) -> bool:
    return isinstance(old[-count], FreeSize) and old[-count:] == new[-count:]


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
    if are_constant(x) and not to_object_array(x).ndim:
        return [x]
    x = as_tensor(call, x)
    axes = as_list(axis)
    return expand_axes(call, x, (read_axis(x.rank + len(axes), axis) for axis in axes))


@bare("squeeze", "squeeze compat.v1.squeeze", "Squeeze", "Squeeze", axis="squeeze_dims")
def squeeze(call: Call, x: Any, axis: Any = None) -> Tensor:
    x = as_tensor(call, x)
    if axis not in (None, []):
        return squeeze_axes(call, x, read_axes(x, axis))
    if None in x.shape:
        call.warnings.append(f"{call.name!r} squeezes no free axis, though the source does when the batch or that is 1")
    return squeeze_axes(call, x, (axis for axis, size in enumerate(x.shape) if size == 1))


@bare("transpose", "transpose compat.v1.transpose", "Transpose", "Transpose", axes="perm")
def transpose(call: Call, x: Any, axes: Any = None) -> Tensor:
    x = as_tensor(call, x)
    order = range(x.rank)[::-1] if axes is None else [read_axis(x.rank, axis) for axis in as_list(axes)]
    return call.apply(ops.Transpose(tuple(order)), x)


@bare("transpose", "linalg.matrix_transpose", "", "Swapaxes")
def swap_axes(call: Call, x: Any, axis1: Any = -2, axis2: Any = -1) -> Tensor:
    x = as_tensor(call, x)
    order = list(range(x.rank))
    i, j = read_axis(x.rank, axis1), read_axis(x.rank, axis2)
    order[i], order[j] = j, i
    return transpose(call, x, order)


@bare("transpose", "", "", "Moveaxis")
def move_axes(call: Call, x: Any, source: Any, destination: Any) -> Tensor:
    x = as_tensor(call, x)
    sources, destinations = ([read_axis(x.rank, axis) for axis in as_list(axes)] for axes in (source, destination))
    order = [axis for axis in range(x.rank) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return transpose(call, x, order)
