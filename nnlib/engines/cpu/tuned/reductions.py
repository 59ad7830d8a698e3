"""Sums and maxima over any axes, and the rows of an embedding's gradient."""

from typing import Any, NamedTuple

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.limits import MAX_VECTOR_WIDTH
from nnlib.engines.cpu.tuned.copying import contiguous
from nnlib.engines.cpu.tuned.tasks import ceil_div, split_into_tasks
from nnlib.reference import scattering
from nnlib.reference import sums as reference

_MIN_ROWS, _BLOCK_VALUES, _MAX_BLOCKS = 64, 2**15, 32
_MOST_PARTIAL_SUMS = 2**18


class PartialSums(NamedTuple):
    memory: Array
    """It holds float64: (samples, blocks, 2, padded channels)."""
    blocks: int
    padded_channels: int


def sum_blocks(x: Array, samples: int, rows: int, other: Array | None = None) -> PartialSums:
    """Sum x, and x * other, over blocks of the rows of (samples, rows, channels). The blocks depend on no thread."""
    channels = x.size // (samples * rows)
    padded_channels = ceil_div(channels, MAX_VECTOR_WIDTH) * MAX_VECTOR_WIDTH
    per_block = max(_MIN_ROWS, _BLOCK_VALUES // channels, ceil_div(rows, _MAX_BLOCKS))
    blocks = ceil_div(rows, per_block)
    partial = memory.empty((samples * blocks, 2, 2 * padded_channels))
    tasks, per_task = split_into_tasks(len(partial), min(rows, per_block) * padded_channels)
    sizes = padded_channels, rows, channels, blocks, per_block, len(partial), per_task
    run("channel_sums", tasks, x, other, partial, *sizes)
    return PartialSums(partial, blocks, padded_channels)


@implements(reference.divided_sum, "cpu")
def divided_sum(x: Array, axes: tuple[int, ...], divisor: int) -> Any:
    def sum_rows(x: Array, samples: int, rows: int, is_last: bool) -> Array:
        x = contiguous(x)
        channels = x.size // (samples * rows)
        y = memory.empty((samples, channels))
        own_divisor = divisor if is_last else 1
        if channels == 1:
            tasks, per_task = split_into_tasks(samples, max(rows, MAX_VECTOR_WIDTH))
            run("row_sums", tasks, x, y, rows, own_divisor, samples, per_task)
            return y
        x = x.reshape(samples, rows, channels)
        together = max(_MOST_PARTIAL_SUMS // max(channels, MAX_VECTOR_WIDTH), 1)
        for start in range(0, samples, together):
            part = x[start : start + together]
            partial, blocks, padded_channels = sum_blocks(part, len(part), rows)
            tasks, per_task = split_into_tasks(len(part), blocks * padded_channels)
            sizes = padded_channels, channels, blocks, own_divisor, len(part), per_task
            run("finish_sums", tasks, partial, y[start:], *sizes)
        return y

    return reference.reduce_in_runs(x, axes, sum_rows) if reference.are_distinct_axes(x, axes) else NotImplemented


@implements(reference.max_over, "cpu")
def max_over(x: Array, axes: tuple[int, ...]) -> Any:
    return reference.reduce_in_runs(x, axes, _max_rows) if reference.are_distinct_axes(x, axes) else NotImplemented


def _max_rows(x: Array, samples: int, rows: int, _is_last: bool) -> Array:
    x = contiguous(x)
    channels = x.size // (samples * rows)
    if channels == 1 and rows > MAX_VECTOR_WIDTH:  # NumPy does that with whole vectors
        return x.reshape(samples, rows).max(axis=1)
    y = memory.empty((samples, channels))
    tasks, per_task = split_into_tasks(samples, rows * channels)
    run("channel_maxima", tasks, x, y, rows, channels, samples, per_task)
    return y


def group_by_index(targets: scattering.Targets) -> tuple[Array, Array]:
    """Return the terms' positions in the order of their rows, and where each row starts among those."""
    order = np.argsort(targets.indices, kind="stable").astype("int64", copy=False)
    starts = np.zeros(targets.rows + 1, "int64")
    np.cumsum(np.bincount(targets.indices, minlength=targets.rows), out=starts[1:])
    return order, starts


@implements(scattering.sum_by_index, "cpu")
def sum_by_index(x: Array, targets: scattering.Targets) -> Any:
    if x.ndim != 2 or targets.indices.shape != x.shape[:1]:
        return NotImplemented
    order, starts = group_by_index(targets)
    y = memory.empty((targets.rows, x.shape[1]))
    tasks, per_task = split_into_tasks(len(y), x.shape[1] * ceil_div(len(x), len(y)))
    run("sum_rows_by_index", tasks, contiguous(x), y, order, starts, x.shape[1], len(y), per_task)
    return y
