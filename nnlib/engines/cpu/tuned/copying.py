"""Bringing arrays into the form that a kernel reads."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnlib.common.arrays import Array, ArrayShape, axis_back, axis_last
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
_OUTER_AXES = 3


@implements(reference.contiguous, "cpu")
def contiguous(x: Array) -> Array:
    if x.flags.c_contiguous:
        return x
    if x.ndim == 2 and x.flags.f_contiguous:
        return transpose_matrices(x.T[None])[0]
    if x.ndim > 2:  # a view in the other layout needs only a transpose
        channels_first = axis_back(x, 1)
        if channels_first.flags.c_contiguous:
            return transpose_matrices(channels_first.reshape(len(x), x.shape[-1], -1)).reshape(x.shape)
        channels_last = axis_last(x, 1)
        if channels_last.flags.c_contiguous:
            return transpose_matrices(channels_last.reshape(len(x), -1, x.shape[1])).reshape(x.shape)
    return reference.assign(memory.empty(x.shape), x)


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


@implements(reference.allocate, "cpu")
def allocate(_like: Array, shape: ArrayShape) -> Array:
    return memory.empty(shape)


def first_cell(x: Array) -> Array:
    """Return a contiguous view at the address of `x`, for a kernel that is told its strides."""
    return x[(slice(1),) * x.ndim]


@cache_plan
def _plan_copy(shape: ArrayShape, *byte_strides: ArrayShape) -> tuple[int, tuple[object, ...]] | None:
    """Walk in the target's order, with those axes merged that continue each other in both arrays."""
    if any(stride % 4 for strides in byte_strides for stride in strides):
        return None
    axes = [(size, source // 4, target // 4) for size, source, target in zip(shape, *byte_strides, strict=True)]
    merged = [(1, 1, 1)]
    for size, source, target in sorted((axis for axis in axes if axis[0] > 1), key=lambda axis: abs(axis[2])):
        inner_size, inner_source, inner_target = merged[0]
        if (source, target) == (inner_size * inner_source, inner_size * inner_target):
            merged[0] = inner_size * size, inner_source, inner_target
        else:
            merged.insert(0, (size, source, target))
    *outer, (length, _, _) = merged
    if len(outer) > _OUTER_AXES:
        return None
    rows = math.prod(shape) // length
    tasks, per_task = split_into_tasks(rows, length)
    return tasks, (np.array([(1, 0, 0)] * (_OUTER_AXES - len(outer)) + outer, "int64"), length, rows, per_task)


@implements(reference.assign, "cpu")
def assign(target: Array, source: Array) -> Any:
    if type(source) is not np.ndarray or source.shape != target.shape or not target.ndim:
        return NotImplemented
    plan = _plan_copy(target.shape, source.strides, target.strides)
    if plan is None:
        return NotImplemented
    run("copy_rows", plan[0], first_cell(source), first_cell(target), *plan[1])
    return target


@implements(reference.join, "cpu")
def join(first: Array, axis: int, *others: Array) -> Any:
    parts = first, *others
    are_alike = all(type(x) is np.ndarray and x.ndim == first.ndim for x in others)
    if not are_alike or axis not in range(-first.ndim, first.ndim):
        return NotImplemented
    axis %= first.ndim
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    if any(x.shape[:axis] != before or x.shape[axis + 1 :] != after for x in others):
        return NotImplemented
    y = reference.allocate_joined(parts, (*before, sum(x.shape[axis] for x in parts), *after))
    start = 0
    for x in parts:
        reference.assign(reference.slice_axis(y, axis, start, x.shape[axis]), x)
        start += x.shape[axis]
    return y
