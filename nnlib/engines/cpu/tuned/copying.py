"""Bringing arrays into the form that a kernel reads."""

import math
from collections.abc import Sequence

import numpy as np

from nnlib.common.arrays import Array, Shape, axis_back, axis_last
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.tuned.tasks import offsets, parts, remembered, split, stretches, strides_of, table
from nnlib.reference import copying as reference

_BLOCK = 128


@implements(reference.contiguous, "cpu")
def contiguous(x: Array) -> Array:
    if x.flags.c_contiguous:
        return x
    if x.ndim > 2 and (first := axis_back(x, 1)).flags.c_contiguous:
        return transposed(first.reshape(len(x), x.shape[-1], -1)).reshape(x.shape)
    if x.ndim > 2 and (last := axis_last(x, 1)).flags.c_contiguous:
        return transposed(last.reshape(len(x), -1, x.shape[1])).reshape(x.shape)
    result = memory.empty(x.shape)
    result[...] = x
    return result


def optional(x: Array | None) -> Array | None:
    return x if x is None or x.flags.c_contiguous else contiguous(x)


def transposing(
    sources: Array, targets: Array, rows: Array | int, kept: int, columns: int, places: Array
) -> tuple[int, tuple[object, ...]]:
    """Plan the kernel `transpose` for matrices at `sources`, whose `rows` are padded with zeros to `kept`."""
    down, heights = (part[:, None] for part in stretches(kept, parts(kept, _BLOCK), 16))
    across, widths = stretches(columns, parts(columns * min(kept, _BLOCK), _BLOCK**2), 16)
    sources, targets, rows = (np.reshape(value, (-1, 1, 1)) for value in (sources, targets, rows))
    pieces = table(sources + down * columns, targets + down, rows - down, heights, across, across + widths)
    tasks, per_task = split(len(pieces), int(heights[0, 0] * widths[0]))
    return tasks, (pieces, len(pieces), per_task, columns, places)


@remembered
def _transposition(count: int, rows: int, columns: int) -> tuple[int, tuple[object, ...]]:
    starts = offsets([count], [rows * columns])
    return transposing(starts, starts, rows, rows, columns, offsets([columns], [rows]))


def transposed(matrices: Array) -> Array:
    """Swap the last two axes of three."""
    count, rows, columns = matrices.shape
    result, (tasks, plan) = memory.empty((count, columns, rows)), _transposition(count, rows, columns)
    run("transpose", tasks, matrices, result, *plan)
    return result


@remembered
def _padding(shape: Shape, margins: Sequence[tuple[int, int]]) -> tuple[Shape, int, tuple[object, ...]]:
    lines, channels = offsets(shape[:-2], strides_of(shape)[:-2]).reshape(shape[:-2]), shape[-1]
    sources, (before, after) = np.pad(lines, [(0, 0), *margins[:-1]], constant_values=-1), margins[-1]
    new_shape = (*sources.shape, before + shape[-2] + after, channels)
    tasks, per_task = split(sources.size, math.prod(new_shape[-2:]))
    lengths = before * channels, shape[-2] * channels, after * channels
    return new_shape, tasks, (sources, sources.size, per_task, *lengths)


@implements(reference.padded, "cpu")
def padded(x: Array, margins: tuple[tuple[int, int], ...]) -> Array:
    if not any(map(any, margins)):
        return contiguous(x)
    shape, tasks, plan = _padding(x.shape, margins)
    result = memory.empty(shape)
    run("pad", tasks, contiguous(x), result, *plan)
    return result
