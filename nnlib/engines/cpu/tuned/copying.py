"""Bringing arrays into the form that a kernel reads."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnlib.common.arrays import Array, ArrayShape, axis_back, axis_last, is_channels_last_view
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.tuned.tasks import (
    cache_plan,
    ceil_div,
    even_ranges,
    grid_offsets,
    make_table,
    split_into_tasks,
    strides_of,
)
from nnlib.reference import copying as reference

_BLOCK = 128
_SMALL_JOIN = 2**12
"""Below that many values in a part, NumPy joins faster than a kernel starts."""


@implements(reference.contiguous, "cpu")
def contiguous(x: Array) -> Array:
    if x.flags.c_contiguous:
        return x
    if x.ndim > 2:  # a view in the other layout needs only a transpose
        channels_first = axis_back(x, 1)
        if channels_first.flags.c_contiguous:
            return transpose_matrices(channels_first.reshape(len(x), x.shape[-1], -1)).reshape(x.shape)
        channels_last = axis_last(x, 1)
        if channels_last.flags.c_contiguous:
            return transpose_matrices(channels_last.reshape(len(x), -1, x.shape[1])).reshape(x.shape)
    result = memory.empty(x.shape)
    result[...] = x
    return result


def contiguous_or_none(x: Array | None) -> Array | None:
    return x if x is None or x.flags.c_contiguous else contiguous(x)


def plan_transpose(
    sources: Array, targets: Array, rows: Array | int, kept: int, columns: int, places: Array
) -> tuple[int, tuple[object, ...]]:
    """Plan the kernel `transpose` for matrices at `sources`, whose `rows` are padded with zeros to `kept`."""
    down, heights = (part[:, None] for part in even_ranges(kept, ceil_div(kept, _BLOCK), 16))
    across, widths = even_ranges(columns, ceil_div(columns * min(kept, _BLOCK), _BLOCK**2), 16)
    sources, targets, rows = (np.reshape(value, (-1, 1, 1)) for value in (sources, targets, rows))
    pieces = make_table(sources + down * columns, targets + down, rows - down, heights, across, across + widths)
    tasks, per_task = split_into_tasks(len(pieces), int(heights[0, 0] * widths[0]))
    return tasks, (pieces, len(pieces), per_task, columns, places)


@cache_plan
def _plan_matrices_transpose(count: int, rows: int, columns: int) -> tuple[int, tuple[object, ...]]:
    starts = grid_offsets([count], [rows * columns])
    return plan_transpose(starts, starts, rows, rows, columns, grid_offsets([columns], [rows]))


def transpose_matrices(matrices: Array) -> Array:
    """Swap the last two axes of three."""
    count, rows, columns = matrices.shape
    result = memory.empty((count, columns, rows))
    tasks, plan = _plan_matrices_transpose(count, rows, columns)
    run("transpose", tasks, matrices, result, *plan)
    return result


@cache_plan
def _plan_padding(shape: ArrayShape, margins: Sequence[tuple[int, int]]) -> tuple[ArrayShape, int, tuple[object, ...]]:
    lines = grid_offsets(shape[:-2], strides_of(shape)[:-2]).reshape(shape[:-2])
    channels = shape[-1]
    sources = np.pad(lines, [(0, 0), *margins[:-1]], constant_values=-1)
    before, after = margins[-1]
    new_shape = (*sources.shape, before + shape[-2] + after, channels)
    tasks, per_task = split_into_tasks(sources.size, math.prod(new_shape[-2:]))
    lengths = before * channels, shape[-2] * channels, after * channels
    return new_shape, tasks, (sources, sources.size, per_task, *lengths)


@implements(reference.zero_pad, "cpu")
def zero_pad(x: Array, margins: tuple[tuple[int, int], ...]) -> Array:
    if not any(map(any, margins)):
        return contiguous(x)
    shape, tasks, plan = _plan_padding(x.shape, margins)
    result = memory.empty(shape)
    run("pad", tasks, contiguous(x), result, *plan)
    return result


@implements(reference.join, "cpu")
def join(first: Array, axis: int, *others: Array) -> Any:
    parts = first, *others
    if first.size < _SMALL_JOIN or not all(type(x) is np.ndarray and x.ndim == first.ndim for x in others):
        return NotImplemented
    if not -first.ndim <= axis < first.ndim:
        return NotImplemented
    axis %= first.ndim
    if not any(map(is_channels_last_view, parts)):
        return _join_in_order(parts, axis)
    moved_axis = [0, *range(2, first.ndim), 1].index(axis)
    y = _join_in_order([axis_last(x, 1) for x in parts], moved_axis)
    return y if y is NotImplemented else axis_back(y, 1)


def _join_in_order(parts: Sequence[Array], axis: int) -> Any:
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    if any(x.shape[:axis] != before or x.shape[axis + 1 :] != after for x in parts):
        return NotImplemented
    y = memory.empty((*before, sum(x.shape[axis] for x in parts), *after))
    rows, start = math.prod(before), 0
    for x in parts:
        length = x.size // rows
        tasks, per_task = split_into_tasks(rows, length)
        run("spread_rows", tasks, contiguous(x), y, rows, per_task, length, start, y.size // rows)
        start += length
    return y
