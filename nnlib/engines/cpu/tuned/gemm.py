"""Planning the kernel `product`, and packing its right-hand matrix."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnlib.common.arrays import Array
from nnlib.engines.cpu import memory, target
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.limits import MAX_TASK_ROWS
from nnlib.engines.cpu.tuned.copying import transposing
from nnlib.engines.cpu.tuned.tasks import offsets, parts, remembered, split, stretches, table, wanted

# In values. Together, a task's rows and the panels that it reads again should fill less than a 1 MB cache.
_ROW_BUDGET, _PANEL_BUDGET = 2**16, 2**17
_BLOCK_DEPTH = 1024
_LEAST_PRODUCTS = 2**18


class Panels(NamedTuple):
    """How a matrix's columns are cut, so that the tile reads them in one stream."""

    number: int
    width: int
    height: int
    """The rows of a tile of that width."""


@remembered
def panels_for(columns: int) -> Panels:
    lanes, heights = target.current().lanes, target.current().tile_rows
    vectors = parts(columns, lanes)
    width = parts(vectors, parts(vectors, len(heights)))
    return Panels(parts(vectors, width), width * lanes, heights[width - 1])


def packed(matrix: Array, groups: int, rows: int, row_stride: int, group_stride: int) -> Array:
    """Return (groups, panels, rows, width) from the contiguous `matrix`, which has that many groups of rows."""
    columns = matrix.size // (groups * rows)
    panels, (tasks, per_task) = panels_for(columns), split(rows, groups * columns)
    result = memory.empty((groups, panels.number, rows, panels.width))
    run("pack", tasks, matrix, result, rows, per_task, groups, columns, panels.width, row_stride, group_stride)
    return result


@remembered
def _by_filter(groups: int, filters: int, channels: int, taps: int) -> tuple[int, tuple[object, ...]]:
    (count, width, _), depth = panels_for(filters), channels * taps
    sources = offsets([groups, count], [filters * depth, width * depth])
    targets = offsets([groups * count], [depth * width])
    rows = np.tile(np.minimum(filters - offsets([count], [width]), width), groups)
    return transposing(sources, targets, rows, width, depth, offsets([channels, taps], [width, channels * width]))


def packed_by_filter(kernel: Array, groups: int) -> Array:
    """Return (groups, panels of filters, taps, channels, width)."""
    filters, channels, taps = len(kernel) // groups, kernel.shape[1], math.prod(kernel.shape[2:])
    (count, width, _), (tasks, plan) = panels_for(filters), _by_filter(groups, filters, channels, taps)
    result = memory.empty((groups, count, taps, channels, width))
    run("transpose", tasks, kernel, result, *plan)
    return result


@remembered
def _by_channel(groups: int, filters: int, channels: int, order: tuple[int, ...]) -> tuple[int, tuple[object, ...]]:
    (count, width, _), taps = panels_for(channels), len(order)
    sources = offsets([groups * filters, count], [channels * taps, width * taps])
    targets = offsets([groups, filters, count], [count * taps * filters * width, width, taps * filters * width])
    rows = np.tile(np.minimum(channels - offsets([count], [width]), width), groups * filters)
    return transposing(sources, targets, rows, width, taps, np.argsort(order).astype("int64") * filters * width)


def packed_by_channel(kernel: Array, groups: int, order: tuple[int, ...]) -> Array:
    """Return (groups, panels of channels, taps in `order`, filters, width)."""
    filters, channels = len(kernel) // groups, kernel.shape[1]
    if len(order) == 1:
        return packed(kernel, groups, filters, channels, filters * channels)
    (count, width, _), (tasks, plan) = panels_for(channels), _by_channel(groups, filters, channels, order)
    result = memory.empty((groups, count, len(order), filters, width))
    run("transpose", tasks, kernel, result, *plan)
    return result


class Axis(NamedTuple):
    """Of the grid of a product's rows."""

    size: int
    in_stride: int
    out_stride: int


def _runs(starts: Array, length: int, step: int, most: int) -> Array:
    """Join the runs that continue each other, and then cut them to at most `most` steps."""
    while len(starts) > 1 and starts[1] == starts[0] + length * step:
        joined = int(np.argmin([*(np.diff(starts) == length * step), False])) + 1
        if len(starts) % joined or (np.diff(starts.reshape(-1, joined)) != length * step).any():
            break
        starts, length = starts[::joined], length * joined
    cuts, lengths = stretches(length, parts(length, most))
    return table(starts[:, None] + cuts * step, lengths)


def plan(
    axes: Sequence[Axis],
    run_starts: Array,
    run_length: int,
    columns: int,
    groups: int,
    group_stride: int,
    *,
    step: int = 1,
    out_start: int = 0,
    depths: tuple[int, int] | None = None,
    most_depth: int = _BLOCK_DEPTH,
    shares: int = 1,
) -> tuple[int, tuple[object, ...]]:
    """Return the count of tasks, and the kernel's arguments from `tasks` on.

    Each of `groups` has `columns` of the result, and reads the input `group_stride` further on. `depths` says where the
    rows of this product begin in a panel, and how many a panel has. With several `shares`, each sums a part of the
    runs into a result of its own.
    """
    runs, panels = _runs(run_starts, run_length, step, most_depth), panels_for(columns)
    rows, depth = math.prod(axis.size for axis in axes), len(run_starts) * run_length
    skipped, panel_depth = depths or (0, depth)
    per_block = parts(len(runs), parts(depth, most_depth)) if depth else 1
    enough = max(1, min(wanted(), rows * depth * columns * groups // _LEAST_PRODUCTS) // (groups * shares))

    most_rows = min(MAX_TASK_ROWS, _ROW_BUDGET // max(1, min(depth, most_depth))) // panels.height * panels.height
    # Each stretch of rows reads the panels again, so large ones are shared out by column as far as that goes.
    by_rows = depth * columns <= _PANEL_BUDGET or rows >= 2 * columns
    row_pieces = enough if by_rows else parts(enough // 2, panels.number)
    row_pieces = max(parts(rows, most_rows), min(row_pieces, rows // (2 * panels.height)))
    row_starts, row_counts = stretches(rows, row_pieces, panels.height)
    starts, widths = stretches(columns, parts(enough, len(row_starts)), panels.width)
    first_runs, run_counts = stretches(len(runs), shares)
    before = np.concatenate([[0], runs[:, 1].cumsum()])[first_runs]

    share, row, group, column = np.ix_(*(np.arange(n) for n in (len(first_runs), len(row_starts), groups, len(starts))))
    panel = group * panels.number + starts[column] // panels.width
    filters = group * columns + starts[column]
    tasks = table(
        row_starts[row], row_counts[row], widths[column], first_runs[share], (first_runs + run_counts)[share],
        group * group_stride, (panel * panel_depth + skipped + before[share]) * panels.width,
        out_start + share * rows * groups * columns + filters, filters,
    )  # fmt: skip
    grid = np.array([*[Axis(1, 0, 0)] * (4 - len(axes)), *axes], "int64")
    return len(tasks), (tasks, grid, runs, per_block, step, panels.height, panels.width, panel_depth * panels.width)
