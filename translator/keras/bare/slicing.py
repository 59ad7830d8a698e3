"""Indexing and slicing."""

import operator
from typing import Any

import numpy as np

from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import (
    apply_op,
    argument_error,
    as_list,
    as_tensor,
    rank_of,
    read_axes,
    read_axis,
    read_integer,
    read_integers,
    read_sizes,
)
from translator.keras.bare.arithmetic import add
from translator.keras.bare.axes import expand_axes, squeeze_axes
from translator.keras.bare.filling import arange
from translator.keras.bare.folding import are_constant
from translator.keras.bare.free_sizes import FreeSize, map_sizes, sizes_of, to_lists, to_object_array
from translator.keras.bare.table import bare
from translator.keras.config.nodes import find_leaves
from translator.keras.lowering.table import Call

_BOUNDS = ("start", "stop", "step")


def make_span(start: Any = None, stop: Any = None, step: Any = None) -> dict[str, Any]:
    return dict(zip(_BOUNDS, (start, stop, step), strict=True))


def _is_computed(call: Call, x: Tensor, axis: int, position: Any) -> bool:
    """Whether an index depends on a free size, other than by lying a fixed way before the end of its axis."""
    if not isinstance(position, FreeSize):
        return False
    offset = map_sizes(operator.sub, position, sizes_of(call, x)[axis])
    return isinstance(offset, FreeSize)


def _resolve_index(call: Call, x: Tensor, axis: int, position: Any) -> int | None:
    """Return an index as a number. One relative to the axis's own free size becomes negative, or None for the end."""
    if not isinstance(position, FreeSize):
        return None if position is None else read_integer("an index", position)
    offset = map_sizes(operator.sub, position, sizes_of(call, x)[axis])
    if offset > 0:
        raise argument_error("an index", position)
    return int(offset) or None


def _from_front(call: Call, x: Tensor, axis: int, position: Any) -> Any:
    """Count a negative index from the front."""
    trials = position.trials if isinstance(position, FreeSize) else [read_integer("an index", position)]
    # The sign of a difference of two free sizes is not known.
    if min(trials) < 0 <= max(trials):
        raise argument_error("an index", position)
    return add(call, position, sizes_of(call, x)[axis]) if trials[0] < 0 else position


def _slice_by_free_size(call: Call, x: Tensor, axis: int, span: dict[str, Any]) -> Tensor:
    """Lower a slice such as table[:length] as a gather. So a bound past the end is an error, and is not clipped."""
    step = 1 if span["step"] is None else read_integer("step", span["step"])
    if step < 1:
        raise argument_error("a slice", list(span.values()))
    start = _from_front(call, x, axis, span["start"] or 0)
    stop = sizes_of(call, x)[axis] if span["stop"] is None else _from_front(call, x, axis, span["stop"])
    return apply_op(call, ops.Gather(axis), x, arange(call, start, stop, step))


def slice_axis(call: Call, x: Tensor, axis: int, span: dict[str, Any]) -> Tensor:
    if any(_is_computed(call, x, axis, span[bound]) for bound in _BOUNDS[:2]):
        return _slice_by_free_size(call, x, axis, span)
    start, stop = (_resolve_index(call, x, axis, span[bound]) for bound in _BOUNDS[:2])
    step = 1 if span["step"] is None else read_integer("step", span["step"])
    if (start is None and span["start"] is not None and step > 0) or (stop is None and span["stop"] and step < 0):
        raise argument_error("a slice", list(span.values()))
    op = ops.StridedSlice(axis, start, stop, step)
    size = x.shape[axis]
    is_whole_axis = op.cells(size) == range(size) if size else (start or 0, stop, step) == (0, None, 1)
    return x if is_whole_axis else call.apply(op, x)


def _slice_one(call: Call, x: Tensor, axis: int, index: Any) -> Tensor:
    if _is_computed(call, x, axis, index):
        return apply_op(call, ops.Gather(axis), x, [_from_front(call, x, axis, index)])
    index = read_integer("an index", _resolve_index(call, x, axis, index))
    size = x.shape[axis]
    if size and not -size <= index < size:
        raise argument_error("an index", index, f"within the {size} cells of axis {axis}")
    return slice_axis(call, x, axis, make_span(index, index + 1 or None))


def _python_key(entry: Any) -> Any:
    if isinstance(entry, dict):
        return slice(*(None if entry[bound] is None else read_integer("an index", entry[bound]) for bound in _BOUNDS))
    return entry if entry in (None, ...) else read_integer("an index", entry)


@bare("slice", "__operators__.getitem", "", "GetItem", key="slice_spec")
def get_item(call: Call, x: Any, key: Any = None) -> Any:
    entries = as_list(key)
    if are_constant(x) and not find_leaves(FreeSize, entries):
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
            x = slice_axis(call, x, axis, entry)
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
            key.append(make_span(None if begin_mask & bit else start, None if end_mask & bit else stop, step))
    return get_item(call, x, key)


@bare("slice", "slice", "Slice", "Slice", begin="start_indices", size="shape")
def slice_by_size(call: Call, x: Any, begin: Any, size: Any) -> Any:
    starts = read_sizes("begin", begin)
    if any(isinstance(start, int) and start < 0 for start in starts):
        raise argument_error("begin", begin, "counted from the front")
    pairs = zip(starts, read_sizes("size", size), strict=True)
    return get_item(call, x, [make_span(start, None if n == -1 else add(call, start, n)) for start, n in pairs])


@bare("flip", "reverse", "ReverseV2", "Flip")
def flip(call: Call, x: Any, axis: Any = None) -> Any:
    axes = read_axes(x, axis)
    return get_item(call, x, [make_span(step=-1 if i in axes else 1) for i in range(rank_of(x))])


@bare("roll", "roll", "Roll", "Roll")
def roll(call: Call, x: Any, shift: Any, axis: Any = None) -> Any:
    axes = read_integers("axis", axis)
    shifts = read_integers("shift", shift)
    if len(shifts) == 1:
        shifts *= len(axes)
    if are_constant(x):
        return to_lists(np.roll(to_object_array(x), shifts, axes))
    y = as_tensor(call, x)
    for along, distance in zip(axes, shifts, strict=True):
        size = y.shape[read_axis(y.rank, along)]
        cut = -distance % size if size else -distance
        if cut:
            parts = [call.apply(op, y) for op in (ops.StridedSlice(along, cut), ops.StridedSlice(along, stop=cut))]
            y = call.apply(ops.Concat(along), *parts)
    return y
