"""Window maxima and sums, with their gradients."""

import functools
from typing import Any

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.limits import WIDEST
from nnlib.engines.cpu.tuned import windows
from nnlib.engines.cpu.tuned.copying import contiguous
from nnlib.engines.cpu.tuned.tasks import parts, remembered, wanted
from nnlib.engines.cpu.tuned.windows import Gathering, Sweeps, gather, gathering, sizes, window_links
from nnlib.reference import pooling as reference
from nnlib.reference.pointwise import Rectifier
from nnlib.reference.pooling import Counts

_LEAST_CHANNELS = 4
"""With fewer, most of a vector is idle, and NumPy is faster."""


def suits(x: Array, spatial: tuple[int, ...]) -> bool:
    return x.ndim > 2 and x.shape[1:-1] == spatial and x.shape[-1] >= _LEAST_CHANNELS


@remembered
def _plan(samples: int, sweeps: Sweeps, channels: int) -> Gathering:
    return gathering(samples, window_links(sweeps), channels)


@implements(reference.maxima, "cpu")
def maxima(x: Array, sweeps: Sweeps, rectifier: Rectifier) -> Any:
    if not suits(x, sizes(sweeps)):
        return NotImplemented
    return gather("window_maxima", x, _plan(len(x), sweeps, x.shape[-1]), None, None, rectifier)


@implements(reference.maxima_backward, "cpu")
def maxima_backward(dy: Array, x: Array, y: Array, sweeps: Sweeps) -> Any:
    if not suits(x, sizes(sweeps)) or not dy.shape == y.shape == (plan := _plan(len(x), sweeps, x.shape[-1])).shape:
        return NotImplemented
    part_size = WIDEST * parts(x.shape[-1], WIDEST * parts(wanted() // 2, len(x)))
    dx, count = memory.empty(x.shape), parts(x.shape[-1], part_size)
    run("maxima_backward", len(x) * count, *map(contiguous, (dy, x, y)), dx, count, part_size, *plan.tables)
    return dx


@remembered
def _divisors(counts: Counts) -> Array | None:
    return functools.reduce(np.multiply.outer, map(np.array, counts)).astype("float32") if counts else None


@implements(reference.sums, "cpu")
def sums(x: Array, sweeps: Sweeps, counts: Counts = ()) -> Any:
    if not suits(x, sizes(sweeps)):
        return NotImplemented
    return gather("window_sums", x, _plan(len(x), sweeps, x.shape[-1]), _divisors(counts))


@remembered
def _backward_plan(samples: int, sweeps: Sweeps, channels: int, counts: Counts) -> Gathering:
    axes = window_links(sweeps)
    if counts:
        axes = [axis._replace(weights=1 / np.array(c)[axis.targets]) for axis, c in zip(axes, counts, strict=True)]
    return gathering(samples, [axis.reversed() for axis in axes], channels, bool(counts))


@implements(reference.sums_backward, "cpu")
def sums_backward(dy: Array, sweeps: Sweeps, counts: Counts = ()) -> Any:
    if not suits(dy, windows.counts(sweeps)):
        return NotImplemented
    plan = _backward_plan(len(dy), sweeps, dy.shape[-1], counts)
    return gather("window_blend" if counts else "window_sums", dy, plan, plan.weights)
