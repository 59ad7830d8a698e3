"""When Winograd's convolution pays, its transformed kernel, and its tasks."""

import functools

import numpy as np

from nnlib.common.arrays import Array
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run, thread_count
from nnlib.engines.cpu.limits import LINE, WINOGRAD_POINTS
from nnlib.engines.cpu.tuned import gemm
from nnlib.engines.cpu.tuned.gemm import Axis, panels_for
from nnlib.engines.cpu.tuned.tasks import offsets, parts, remembered, split, stretches, table, wanted
from nnlib.engines.cpu.tuned.windows import Sweeps
from nnlib.reference.pointwise import UNCHANGED, Rectifier

_LEAST_WIDTH, _LEAST_TILES = 32, 12
_TASK_TILES = 30
_MOST_RANGE = 128


def _tiles(samples: int, sweeps: Sweeps) -> int:
    return samples * parts(sweeps[0].count, 4) * parts(sweeps[1].count, 4)


def pays(x: tuple[int, ...], kernel: tuple[int, ...], sweeps: Sweeps) -> bool:
    """The transformed kernel is four times as large, so enough tiles must share the reading of it."""
    return (
        [(sweep.window, sweep.stride, sweep.dilation) for sweep in sweeps] == [(3, 1, 1)] * 2
        and min(kernel[:2]) >= _LEAST_WIDTH
        and min(sweep.count for sweep in sweeps) >= 3
        and _tiles(x[0], sweeps) >= _LEAST_TILES
    )


@functools.cache
def _transform() -> Array:
    """Return (36, 9): a window's polynomial at each pair of points, scaled for interpolation."""
    points = [0, *(sign * point for point in WINOGRAD_POINTS for sign in (1, -1))]
    rows = [np.array([1, p, p * p]) / np.prod([p - q for q in points if q != p]) for p in points]
    return np.kron(*[np.array([*rows, [0, 0, 1]])] * 2).astype("float32")


@remembered
def _transforming(panel_size: int) -> tuple[int, tuple[object, ...]]:
    return gemm.plan([Axis(36, 9, panel_size)], offsets([1], [0]), 9, panel_size, 1, 0)


def transformed(kernel: Array) -> Array:
    """Return (panels of filters, 36, channels, width)."""
    (direct,) = gemm.packed_by_filter(kernel, 1)
    result, size = memory.empty((len(direct), 36, *direct.shape[2:])), direct[0, 0].size
    tasks, arguments = _transforming(size)
    for taps, points in zip(direct, result, strict=True):
        panels = gemm.packed(taps, 1, 9, size, 0)
        run("product", tasks, _transform(), panels, points, None, None, *UNCHANGED, *arguments)
    return result


@remembered
def _plan(samples: int, channels: int, filters: int, sweeps: Sweeps) -> tuple[int, int, tuple[object, ...]]:
    panels, tiles = panels_for(filters), _tiles(samples, sweeps)
    firsts, counts = stretches(tiles, parts(tiles, _TASK_TILES))
    starts, widths = stretches(filters, parts(wanted() // 4, len(firsts)), panels.width)
    tasks = table(firsts[:, None], counts[:, None], starts, starts + widths)
    # An odd number of cache lines, so that the 36 planes do not compete for the same cache sets.
    in_plane, out_plane = ((parts(int(counts.max()) * width, LINE) | 1) * LINE for width in (channels, panels.width))
    down, across = sweeps
    sizes = down.size, across.size, channels, down.before, across.before, down.count, across.count, filters
    return len(tasks), 36 * (in_plane + out_plane), (tasks, *sizes, panels.height, panels.width, in_plane, out_plane)


def is_accurate_on(x: Array) -> bool:
    """A tile's results all carry the rounding of its largest pixel, or its NaN, even outside that pixel's windows."""
    pixels, channels = x.size // x.shape[-1], x.shape[-1]
    tasks, per_task = split(pixels, channels)
    found = np.empty(2 * tasks, "float32")
    run("squares_range", tasks, x, found, pixels, channels, per_task)
    sizes = found.tolist()
    return max(sizes[1::2]) < min(sizes[::2]) * _MOST_RANGE**2


def convolve(
    x: Array, panels: Array, y: Array, bias: Array | None, addend: Array | None, rectifier: Rectifier, sweeps: Sweeps
) -> None:
    tasks, room, arguments = _plan(len(x), x.shape[-1], y.shape[-1], sweeps)
    run("winograd", tasks, x, panels, y, bias, addend, *rectifier, memory.empty((thread_count(), room)), *arguments)
