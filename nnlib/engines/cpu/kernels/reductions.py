"""Sums and maxima. The sums are in float64, so that a long one does not drift."""

import math

from nnlib.engines.cpu.kernels.language import Doubles, Floats, Ints, is_not_null, kernel, prefetch, unsigned_divmod
from nnlib.engines.cpu.kernels.vectors import (
    WIDTH,
    lane_sum,
    load,
    load_sums,
    maximum,
    multiply_add,
    splat,
    store,
    store_sums,
    to_float32,
    to_float64,
)
from nnlib.engines.cpu.limits import CACHE_LINE

_ROWS_AT_ONCE = 8


@kernel
def channel_sums(
    task: int, worker: int, x: Floats, other: Floats, partial: Doubles, padded_channels: int,
    rows: int, channels: int, blocks: int, per_block: int, items: int, per_task: int,
) -> None:  # fmt: skip
    """An item is one of the `blocks` of a sample's rows. partial[item] gets its sums of x, and then of x * other."""
    zero = to_float64(splat(0))
    ahead = _ROWS_AT_ONCE * channels
    for item in range(task * per_task, min(items, (task + 1) * per_task)):
        sample, block = unsigned_divmod(item, blocks)
        start, stop = sample * rows + block * per_block, sample * rows + min(rows, (block + 1) * per_block)
        sums = partial + 2 * item * padded_channels
        for first in range(start, stop, _ROWS_AT_ONCE):
            for c in range(0, channels, WIDTH):
                total = load_sums(sums + c) if first > start else zero
                product = load_sums(sums + (padded_channels + c)) if first > start else zero
                for row in range(first, min(first + _ROWS_AT_ONCE, stop)):
                    cell = row * channels + c
                    value = to_float64(load(x + cell, channels - c))
                    total += value
                    prefetch(x + (cell + ahead))  # the processor does not foresee this order
                    prefetch(x + (cell + ahead + CACHE_LINE))
                    if is_not_null(other):
                        product = multiply_add(value, to_float64(load(other + cell, channels - c)), product)
                        prefetch(other + (cell + ahead))
                        prefetch(other + (cell + ahead + CACHE_LINE))
                store_sums(sums + c, total)
                store_sums(sums + (padded_channels + c), product)


@kernel
def finish_sums(
    task: int, worker: int, partial: Doubles, y: Floats, padded_channels: int, channels: int, blocks: int,
    divisor: float, samples: int, per_task: int,
) -> None:  # fmt: skip
    """Add up the blocks' sums of x that `channel_sums` left, and divide."""
    for sample in range(task * per_task, min(samples, (task + 1) * per_task)):
        for c in range(0, channels, WIDTH):
            total = to_float64(splat(0))
            for item in range(sample * blocks, (sample + 1) * blocks):
                total += load_sums(partial + (2 * item * padded_channels + c))
            store(y + (sample * channels + c), to_float32(total / to_float64(splat(divisor))), channels - c)


@kernel
def row_sums(
    task: int, worker: int, x: Floats, y: Floats, length: int, divisor: float, rows: int, per_task: int
) -> None:
    for row in range(task * per_task, min(rows, (task + 1) * per_task)):
        total = to_float64(splat(0))
        for i in range(0, length, WIDTH):
            total += to_float64(load(x + (row * length + i), length - i))
        y[row] = lane_sum(total) / divisor


@kernel
def channel_maxima(
    task: int, worker: int, x: Floats, y: Floats, rows: int, channels: int, samples: int, per_task: int
) -> None:
    for sample in range(task * per_task, min(samples, (task + 1) * per_task)):
        out = y + sample * channels
        for first in range(0, rows, _ROWS_AT_ONCE):
            for c in range(0, channels, WIDTH):
                best = load(out + c, channels - c) if first else splat(-math.inf)
                for row in range(sample * rows + first, sample * rows + min(first + _ROWS_AT_ONCE, rows)):
                    best = maximum(best, load(x + (row * channels + c), channels - c))
                store(out + c, best, channels - c)


@kernel
def sum_rows_by_index(
    task: int, worker: int, x: Floats, y: Floats, order: Ints, starts: Ints, width: int, rows: int, per_task: int
) -> None:
    """Row r of y is the sum of those rows of x that `order` lists from starts[r] to starts[r + 1]."""
    for row in range(task * per_task, min(rows, (task + 1) * per_task)):
        for c in range(0, width, WIDTH):
            total = to_float64(splat(0))
            for i in range(starts[row], starts[row + 1]):
                total += to_float64(load(x + (order[i] * width + c), width - c))
            store(y + (row * width + c), to_float32(total), width - c)
