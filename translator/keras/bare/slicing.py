"""Ops that pick cells by position."""

import operator
from typing import Any

from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import (
    are_constant,
    as_list,
    axes_in,
    axis_in,
    integer,
    integers,
    refusal,
    sizes,
    tensor,
)
from translator.keras.bare.axes import expanded, squeezed
from translator.keras.bare.sizes import Free, cells, check_few, combined, listed, sizes_of
from translator.keras.bare.table import bare
from translator.keras.lowering.table import Call

_BOUNDS = ("start", "stop", "step")


def _span(start: Any = None, stop: Any = None, step: Any = None) -> dict[str, Any]:
    return dict(zip(_BOUNDS, (start, stop, step), strict=True))


def _position(call: Call, x: Tensor, axis: int, position: Any) -> int | None:
    """A position that is counted from the axis's own free size becomes negative, or None for the end itself."""
    if not isinstance(position, Free):
        return None if position is None else integer("an index", position)
    offset = combined(operator.sub, position, sizes_of(call, x)[axis])
    if isinstance(offset, Free) or offset > 0:
        raise refusal("an index", position)
    return int(offset) or None


def _sliced(call: Call, x: Tensor, axis: int, span: dict[str, Any]) -> Tensor:
    start, stop = (_position(call, x, axis, span[bound]) for bound in _BOUNDS[:2])
    step = 1 if span["step"] is None else integer("step", span["step"])
    if (start is None and span["start"] is not None and step > 0) or (stop is None and span["stop"] and step < 0):
        raise refusal("a slice", list(span.values()))
    op, size = ops.StridedSlice(axis, start, stop, step), x.shape[axis]
    whole = op.cells(size) == range(size) if size else (start or 0, stop, step) == (0, None, 1)
    return x if whole else call.apply(op, x)


def _one_cell(call: Call, x: Tensor, axis: int, index: Any) -> Tensor:
    index, size = integer("an index", _position(call, x, axis, index)), x.shape[axis]
    if size and not -size <= index < size:
        raise refusal("an index", index, f"within the {size} cells of axis {axis}")
    return _sliced(call, x, axis, _span(index, index + 1 or None))


def _python_key(entry: Any) -> Any:
    if isinstance(entry, dict):
        return slice(*(None if entry[bound] is None else integer("an index", entry[bound]) for bound in _BOUNDS))
    return entry if entry in (None, ...) else integer("an index", entry)


@bare("slice", "__operators__.getitem", "", "GetItem", key="slice_spec")
def get_item(call: Call, x: Any, key: Any = None) -> Any:
    entries = as_list(key)
    if are_constant(x):
        return listed(cells(x)[tuple(map(_python_key, entries))])
    x = tensor(call, x)
    skipped = x.rank - sum(entry not in (None, ...) for entry in entries)
    if skipped < 0 or entries.count(...) > 1:
        raise refusal("the index", key, f"one for {x.rank} axes")
    axis, dropped, added = 0, list[int](), list[int]()
    for entry in entries:
        if entry is None:
            added.append(axis - len(dropped) + len(added))
        elif entry is ...:
            axis += skipped
        else:
            x = (_sliced if isinstance(entry, dict) else _one_cell)(call, x, axis, entry)
            dropped += [] if isinstance(entry, dict) else [axis]
            axis += 1
    return expanded(call, squeezed(call, x, dropped), added)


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
    """Each mask has a bit for each entry of the index."""
    starts, key = sizes("begin", begin), list[Any]()
    steps = [1] * len(starts) if strides is None else integers("strides", strides)
    for place, (start, stop, step) in enumerate(zip(starts, sizes("end", end), steps, strict=True)):
        bit = 1 << place
        span = _span(None if begin_mask & bit else start, None if end_mask & bit else stop, step)
        key.append(
            ... if ellipsis_mask & bit else None if new_axis_mask & bit else start if shrink_axis_mask & bit else span
        )
    return get_item(call, x, key)


@bare("slice", "slice", "Slice", "Slice", begin="start_indices", size="shape")
def block(call: Call, x: Any, begin: Any, size: Any) -> Any:
    starts = sizes("begin", begin)
    if any(isinstance(start, int) and start < 0 for start in starts):
        raise refusal("begin", begin, "counted from the front")
    pairs = zip(starts, sizes("size", size), strict=True)
    return get_item(
        call, x, [_span(start, None if n == -1 else combined(operator.add, start, n)) for start, n in pairs]
    )


@bare("flip", "reverse", "ReverseV2", "Flip")
def flip(call: Call, x: Any, axis: Any = None) -> Any:
    x = tensor(call, x)
    axes = axes_in(x, axis)
    return get_item(call, x, [_span(step=-1 if i in axes else 1) for i in range(x.rank)])


@bare("take", "", "", "Take")
def take(call: Call, x: Any, indices: Any, axis: Any = None) -> Any:
    call.budget.spend_on_indices(len(as_list(indices)))
    if are_constant(x, indices):
        check_few(cells(x).size * len(as_list(indices)))
        return listed(cells(x).take(integers("indices", indices) if isinstance(indices, list) else indices, axis))
    x = tensor(call, x)
    axis = axis_in(x.rank, axis)
    picked = {index: _one_cell(call, x, axis, index) for index in dict.fromkeys(integers("indices", indices))}
    if not isinstance(indices, list):
        return squeezed(call, picked[indices], [axis])
    return call.apply(ops.Concat(axis), *(picked[index] for index in indices)) if indices[1:] else picked[indices[0]]


@bare("take", "gather compat.v1.gather", "GatherV2")
def gather(call: Call, x: Any, indices: Any, axis: Any = 0, batch_dims: Any = 0) -> Any:
    if batch_dims != 0:
        raise refusal("batch_dims", batch_dims, "0")
    return take(call, x, indices, axis)
