"""Indexing, slicing and gathering."""

import operator
from typing import Any

from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import (
    are_constant,
    argument_error,
    as_list,
    as_tensor,
    read_axes,
    read_axis,
    read_integer,
    read_integers,
    read_sizes,
)
from translator.keras.bare.axes import expand_axes, squeeze_axes
from translator.keras.bare.free_sizes import FreeSize, check_foldable, map_sizes, sizes_of, to_lists, to_object_array
from translator.keras.bare.table import bare
from translator.keras.lowering.table import Call

_BOUNDS = ("start", "stop", "step")


def _span(start: Any = None, stop: Any = None, step: Any = None) -> dict[str, Any]:
    return dict(zip(_BOUNDS, (start, stop, step), strict=True))


def _resolve_index(call: Call, x: Tensor, axis: int, position: Any) -> int | None:
    """Return an index as a number. One relative to the axis's own free size becomes negative, or None for the end."""
    if not isinstance(position, FreeSize):
        return None if position is None else read_integer("an index", position)
    offset = map_sizes(operator.sub, position, sizes_of(call, x)[axis])
    if isinstance(offset, FreeSize) or offset > 0:
        raise argument_error("an index", position)
    return int(offset) or None


def _slice_axis(call: Call, x: Tensor, axis: int, span: dict[str, Any]) -> Tensor:
    start, stop = (_resolve_index(call, x, axis, span[bound]) for bound in _BOUNDS[:2])
    step = 1 if span["step"] is None else read_integer("step", span["step"])
    if (start is None and span["start"] is not None and step > 0) or (stop is None and span["stop"] and step < 0):
        raise argument_error("a slice", list(span.values()))
    op = ops.StridedSlice(axis, start, stop, step)
    size = x.shape[axis]
    is_whole_axis = op.cells(size) == range(size) if size else (start or 0, stop, step) == (0, None, 1)
    return x if is_whole_axis else call.apply(op, x)


def _slice_one(call: Call, x: Tensor, axis: int, index: Any) -> Tensor:
    index = read_integer("an index", _resolve_index(call, x, axis, index))
    size = x.shape[axis]
    if size and not -size <= index < size:
        raise argument_error("an index", index, f"within the {size} cells of axis {axis}")
    return _slice_axis(call, x, axis, _span(index, index + 1 or None))


def _python_key(entry: Any) -> Any:
    if isinstance(entry, dict):
        return slice(*(None if entry[bound] is None else read_integer("an index", entry[bound]) for bound in _BOUNDS))
    return entry if entry in (None, ...) else read_integer("an index", entry)


@bare("slice", "__operators__.getitem", "", "GetItem", key="slice_spec")
def get_item(call: Call, x: Any, key: Any = None) -> Any:
    entries = as_list(key)
    if are_constant(x):
        return to_lists(to_object_array(x)[tuple(map(_python_key, entries))])
    x = as_tensor(call, x)
    elided = x.rank - sum(entry not in (None, ...) for entry in entries)
    if elided < 0 or entries.count(...) > 1:
        raise argument_error("the index", key, f"one for {x.rank} axes")
    axis = 0
    dropped: list[int] = []
    added: list[int] = []
    for entry in entries:
        if entry is None:
            added.append(axis - len(dropped) + len(added))
        elif entry is ...:
            axis += elided
        elif isinstance(entry, dict):
            x = _slice_axis(call, x, axis, entry)
            axis += 1
        else:
            x = _slice_one(call, x, axis, entry)
            dropped.append(axis)
            axis += 1
    return expand_axes(call, squeeze_axes(call, x, dropped), added)


@bare("slice", "strided_slice", "StridedSlice")
def strided_slice(
    call: Call,
    x: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Any:
    """Lower tf.strided_slice as an index. Each mask has a bit for each entry of the index."""
    starts = read_sizes("begin", begin)
    key: list[Any] = []
    steps = [1] * len(starts) if strides is None else read_integers("strides", strides)
    for position, (start, stop, step) in enumerate(zip(starts, read_sizes("end", end), steps, strict=True)):
        bit = 1 << position
        if ellipsis_mask & bit:
            key.append(...)
        elif new_axis_mask & bit:
            key.append(None)
        elif shrink_axis_mask & bit:
            key.append(start)
        else:
            key.append(_span(None if begin_mask & bit else start, None if end_mask & bit else stop, step))
    return get_item(call, x, key)


@bare("slice", "slice", "Slice", "Slice", begin="start_indices", size="shape")
def slice_by_size(call: Call, x: Any, begin: Any, size: Any) -> Any:
    starts = read_sizes("begin", begin)
    if any(isinstance(start, int) and start < 0 for start in starts):
        raise argument_error("begin", begin, "counted from the front")
    pairs = zip(starts, read_sizes("size", size), strict=True)
    return get_item(
        call, x, [_span(start, None if n == -1 else map_sizes(operator.add, start, n)) for start, n in pairs]
    )


@bare("flip", "reverse", "ReverseV2", "Flip")
def flip(call: Call, x: Any, axis: Any = None) -> Any:
    x = as_tensor(call, x)
    axes = read_axes(x, axis)
    return get_item(call, x, [_span(step=-1 if i in axes else 1) for i in range(x.rank)])


@bare("take", "", "", "Take")
def take(call: Call, x: Any, indices: Any, axis: Any = None) -> Any:
    call.budget.spend_on_indices(len(as_list(indices)))
    if are_constant(x, indices):
        check_foldable(to_object_array(x).size * len(as_list(indices)))
        return to_lists(
            to_object_array(x).take(read_integers("indices", indices) if isinstance(indices, list) else indices, axis)
        )
    x = as_tensor(call, x)
    axis = read_axis(x.rank, axis)
    picked = {index: _slice_one(call, x, axis, index) for index in dict.fromkeys(read_integers("indices", indices))}
    if not isinstance(indices, list):
        return squeeze_axes(call, picked[indices], [axis])
    return (
        call.apply(ops.Concat(axis), *(picked[index] for index in indices)) if len(indices) > 1 else picked[indices[0]]
    )


@bare("take", "gather compat.v1.gather", "GatherV2")
def gather(call: Call, x: Any, indices: Any, axis: Any = 0, batch_dims: Any = 0) -> Any:
    if batch_dims != 0:
        raise argument_error("batch_dims", batch_dims, "0")
    return take(call, x, indices, axis)
