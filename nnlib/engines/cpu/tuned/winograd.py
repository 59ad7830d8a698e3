"""Winograd convolution: when to use it, transforming its kernel, and planning its tasks."""

import functools

import numpy as np

from nnlib.common.arrays import Array
from nnlib.engines.cpu import memory, recording
from nnlib.engines.cpu.library import run, thread_count
from nnlib.engines.cpu.limits import CACHE_LINE, WINOGRAD_POINTS
from nnlib.engines.cpu.tuned import gemm
from nnlib.engines.cpu.tuned.epilogues import NO_EPILOGUE, Epilogue
from nnlib.engines.cpu.tuned.gemm import Axis, panels_for
from nnlib.engines.cpu.tuned.tasks import (
    cache_plan,
    ceil_div,
    even_ranges,
    grid_offsets,
    make_table,
    split_into_tasks,
    target_task_count,
)
from nnlib.engines.cpu.tuned.windows import Sweeps

_MIN_WIDTH, _MIN_TILES = 32, 12
_TASK_TILES = 30
_MAX_RANGE = 128


def _count_tiles(samples: int, sweeps: Sweeps) -> int:
    return samples * ceil_div(sweeps[0].count, 4) * ceil_div(sweeps[1].count, 4)


def is_worthwhile(x: tuple[int, ...], kernel: tuple[int, ...], sweeps: Sweeps) -> bool:
    """Whether Winograd beats GEMM here. Its kernel is four times as large, so enough tiles must share reading it."""
    return (
        [(sweep.window, sweep.stride, sweep.dilation) for sweep in sweeps] == [(3, 1, 1)] * 2
        and min(kernel[:2]) >= _MIN_WIDTH
        and min(sweep.count for sweep in sweeps) >= 3
        and _count_tiles(x[0], sweeps) >= _MIN_TILES
    )


@functools.cache
def _transform_matrix() -> Array:
    """Return (36, 9): a window's polynomial at each pair of points, scaled for interpolation."""
    points = [0, *(sign * point for point in WINOGRAD_POINTS for sign in (1, -1))]
    rows = [np.array([1, p, p * p]) / np.prod([p - q for q in points if q != p]) for p in points]
    return np.kron(*[np.array([*rows, [0, 0, 1]])] * 2).astype("float32")


@cache_plan
def _plan_transform(panel_size: int) -> tuple[int, tuple[object, ...]]:
    return gemm.plan([Axis(36, 9, panel_size)], grid_offsets([1], [0]), 9, panel_size, 1, 0)


def transform_kernel(kernel: Array) -> Array:
    """Return (panels of filters, 36, channels, width)."""
    (direct,) = gemm.pack_by_filter(kernel, 1)
    result = memory.empty((len(direct), 36, *direct.shape[2:]))
    size = direct[0, 0].size
    tasks, arguments = _plan_transform(size)
    for taps, points in zip(direct, result, strict=True):
        panels = gemm.pack_panels(taps, 1, 9, size, 0)
        run("product", tasks, _transform_matrix(), panels, points, None, None, *NO_EPILOGUE, *arguments)
    return result


@cache_plan
def _plan(samples: int, channels: int, filters: int, sweeps: Sweeps) -> tuple[int, int, tuple[object, ...]]:
    panels = panels_for(filters)
    tiles = _count_tiles(samples, sweeps)
    firsts, counts = even_ranges(tiles, ceil_div(tiles, _TASK_TILES))
    starts, widths = even_ranges(filters, ceil_div(target_task_count() // 4, len(firsts)), panels.width)
    tasks = make_table(firsts[:, None], counts[:, None], starts, starts + widths)
    # An odd number of cache lines, so that the 36 planes do not compete for the same cache sets.
    in_plane, out_plane = (
        (ceil_div(int(counts.max()) * width, CACHE_LINE) | 1) * CACHE_LINE for width in (channels, panels.width)
    )
    down, across = sweeps
    sizes = down.size, across.size, channels, down.before, across.before, down.count, across.count, filters
    return len(tasks), 36 * (in_plane + out_plane), (tasks, *sizes, panels.height, panels.width, in_plane, out_plane)


def is_accurate_on(x: Array) -> bool:
    """Whether the pixels' magnitudes are close enough.

    A tile's results all carry the rounding of its largest pixel, or its NaN, even outside that pixel's windows.
    """
    pixels, channels = x.size // x.shape[-1], x.shape[-1]
    tasks, per_task = split_into_tasks(pixels, channels)
    ranges, verdict = memory.empty((tasks, 2)), memory.empty((1,))
    run("squares_range", tasks, x, ranges, pixels, channels, per_task)
    run("compare_ranges", 1, ranges, tasks, _MAX_RANGE**2, verdict)
    return recording.read_verdict(verdict)


def convolve(
    x: Array, panels: Array, y: Array, bias: Array | None, addend: Array | None, epilogue: Epilogue, sweeps: Sweeps
) -> None:
    tasks, scratch_size, arguments = _plan(len(x), x.shape[-1], y.shape[-1], sweeps)
    scratch = memory.empty((thread_count(), scratch_size))
    run("winograd", tasks, x, panels, y, bias, addend, *epilogue, scratch, *arguments)
