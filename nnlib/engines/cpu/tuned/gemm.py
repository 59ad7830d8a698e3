"""Planning the kernel `product`, and packing its right-hand matrix."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnlib.common.arrays import Array
from nnlib.engines.cpu import memory, target
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.limits import MAX_TASK_ROWS
from nnlib.engines.cpu.tuned.copying import plan_transpose
from nnlib.engines.cpu.tuned.tasks import (
    cache_plan,
    ceil_div,
    even_ranges,
    grid_offsets,
    make_table,
    split_into_tasks,
    target_task_count,
)

# In values. Together, a task's rows and the panels that it reads again should fill less than a 1 MB cache.
_ROW_BUDGET, _PANEL_BUDGET = 2**16, 2**17
_BLOCK_DEPTH = 1024
_MIN_PRODUCTS = 2**18


class Panels(NamedTuple):
    """How a matrix's columns are cut, so that the tile reads them in one stream."""

    number: int
    width: int
    height: int
    """The rows of a tile of that width."""


@cache_plan
def panels_for(columns: int) -> Panels:
    lanes, heights = target.current().lanes, target.current().tile_rows
    vectors = ceil_div(columns, lanes)
    width = ceil_div(vectors, ceil_div(vectors, len(heights)))
    return Panels(ceil_div(vectors, width), width * lanes, heights[width - 1])


def pack_panels(matrix: Array, groups: int, rows: int, row_stride: int, group_stride: int) -> Array:
    """Return (groups, panels, rows, width) from the contiguous `matrix`, which has that many groups of rows."""
    columns = matrix.size // (groups * rows)
    panels = panels_for(columns)
    tasks, per_task = split_into_tasks(rows, groups * columns)
    result = memory.empty((groups, panels.number, rows, panels.width))
    run("pack", tasks, matrix, result, rows, per_task, groups, columns, panels.width, row_stride, group_stride)
    return result


@cache_plan
def _plan_pack_by_filter(groups: int, filters: int, channels: int, taps: int) -> tuple[int, tuple[object, ...]]:
    count, width, _ = panels_for(filters)
    depth = channels * taps
    sources = grid_offsets([groups, count], [filters * depth, width * depth])
    targets = grid_offsets([groups * count], [depth * width])
    rows = np.tile(np.minimum(filters - grid_offsets([count], [width]), width), groups)
    places = grid_offsets([channels, taps], [width, channels * width])
    return plan_transpose(sources, targets, rows, width, depth, places)


def pack_by_filter(kernel: Array, groups: int) -> Array:
    """Return (groups, panels of filters, taps, channels, width)."""
    filters = len(kernel) // groups
    channels = kernel.shape[1]
    taps = math.prod(kernel.shape[2:])
    count, width, _ = panels_for(filters)
    tasks, plan = _plan_pack_by_filter(groups, filters, channels, taps)
    result = memory.empty((groups, count, taps, channels, width))
    run("transpose", tasks, kernel, result, *plan)
    return result


@cache_plan
def _plan_pack_by_channel(
    groups: int, filters: int, channels: int, order: tuple[int, ...]
) -> tuple[int, tuple[object, ...]]:
    count, width, _ = panels_for(channels)
    taps = len(order)
    sources = grid_offsets([groups * filters, count], [channels * taps, width * taps])
    targets = grid_offsets([groups, filters, count], [count * taps * filters * width, width, taps * filters * width])
    rows = np.tile(np.minimum(channels - grid_offsets([count], [width]), width), groups * filters)
    return plan_transpose(sources, targets, rows, width, taps, np.argsort(order).astype("int64") * filters * width)


def pack_by_channel(kernel: Array, groups: int, order: tuple[int, ...]) -> Array:
    """Return (groups, panels of channels, taps in `order`, filters, width)."""
    filters = len(kernel) // groups
    channels = kernel.shape[1]
    if len(order) == 1:
        return pack_panels(kernel, groups, filters, channels, filters * channels)
    count, width, _ = panels_for(channels)
    tasks, plan = _plan_pack_by_channel(groups, filters, channels, order)
    result = memory.empty((groups, count, len(order), filters, width))
    run("transpose", tasks, kernel, result, *plan)
    return result


class Axis(NamedTuple):
    """One axis of the grid of a product's rows."""

    size: int
    in_stride: int
    out_stride: int


def _make_runs(starts: Array, length: int, step: int, max_length: int) -> Array:
    """Join the runs that continue each other, and then cut them to at most `max_length` steps."""
    while len(starts) > 1 and starts[1] == starts[0] + length * step:
        joined = int(np.argmin([*(np.diff(starts) == length * step), False])) + 1
        if len(starts) % joined or (np.diff(starts.reshape(-1, joined)) != length * step).any():
            break
        starts, length = starts[::joined], length * joined
    cuts, lengths = even_ranges(length, ceil_div(length, max_length))
    return make_table(starts[:, None] + cuts * step, lengths)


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
    max_depth: int = _BLOCK_DEPTH,
    shares: int = 1,
) -> tuple[int, tuple[object, ...]]:
    """Return the count of tasks, and the kernel's arguments from `tasks` on.

    Each of `groups` has `columns` of the result, and reads the input `group_stride` further on. `depths` says where the
    rows of this product begin in a panel, and how many a panel has. With several `shares`, each sums a part of the
    runs into a result of its own.
    """
    runs = _make_runs(run_starts, run_length, step, max_depth)
    panels = panels_for(columns)
    rows = math.prod(axis.size for axis in axes)
    depth = len(run_starts) * run_length
    skipped, panel_depth = depths or (0, depth)
    per_block = ceil_div(len(runs), ceil_div(depth, max_depth)) if depth else 1
    useful_tasks = min(target_task_count(), rows * depth * columns * groups // _MIN_PRODUCTS)
    tasks_per_group = max(1, useful_tasks // (groups * shares))

    max_rows = min(MAX_TASK_ROWS, _ROW_BUDGET // max(1, min(depth, max_depth))) // panels.height * panels.height
    # Each range of rows reads the panels again, so large ones are shared out by column as far as that goes.
    by_rows = depth * columns <= _PANEL_BUDGET or rows >= 2 * columns
    row_pieces = tasks_per_group if by_rows else ceil_div(tasks_per_group // 2, panels.number)
    row_pieces = max(ceil_div(rows, max_rows), min(row_pieces, rows // (2 * panels.height)))
    row_starts, row_counts = even_ranges(rows, row_pieces, panels.height)
    starts, widths = even_ranges(columns, ceil_div(tasks_per_group, len(row_starts)), panels.width)
    first_runs, run_counts = even_ranges(len(runs), shares)
    before = np.concatenate([[0], runs[:, 1].cumsum()])[first_runs]

    share, row, group, column = np.ix_(*(np.arange(n) for n in (len(first_runs), len(row_starts), groups, len(starts))))
    panel = group * panels.number + starts[column] // panels.width
    filters = group * columns + starts[column]
    tasks = make_table(
        row_starts[row], row_counts[row], widths[column], first_runs[share], (first_runs + run_counts)[share],
        group * group_stride, (panel * panel_depth + skipped + before[share]) * panels.width,
        out_start + share * rows * groups * columns + filters, filters,
    )  # fmt: skip
    grid = np.array([*[Axis(1, 0, 0)] * (4 - len(axes)), *axes], "int64")
    return len(tasks), (tasks, grid, runs, per_block, step, panels.height, panels.width, panel_depth * panels.width)
