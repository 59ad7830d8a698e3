"""Window maxima and sums, with their gradients."""

import functools
from typing import Any

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.limits import MAX_VECTOR_WIDTH
from nnlib.engines.cpu.tuned.copying import contiguous
from nnlib.engines.cpu.tuned.tasks import cache_plan, ceil_div, target_task_count
from nnlib.engines.cpu.tuned.windows import (
    GatherPlan,
    Sweeps,
    gather,
    input_sizes,
    output_sizes,
    plan_gather,
    window_links,
)
from nnlib.reference import pooling as reference
from nnlib.reference.pointwise import ReluParams
from nnlib.reference.pooling import Counts

_MIN_CHANNELS = 4
"""With fewer, most of a vector is idle, and NumPy is faster."""


def can_gather(x: Array, spatial: tuple[int, ...]) -> bool:
    return x.ndim > 2 and x.shape[1:-1] == spatial and x.shape[-1] >= _MIN_CHANNELS


@cache_plan
def _plan(samples: int, sweeps: Sweeps, channels: int) -> GatherPlan:
    return plan_gather(samples, window_links(sweeps), channels)


@implements(reference.maxima, "cpu")
def maxima(x: Array, sweeps: Sweeps, activation: ReluParams) -> Any:
    if not can_gather(x, input_sizes(sweeps)):
        return NotImplemented
    return gather("window_maxima", x, _plan(len(x), sweeps, x.shape[-1]), None, None, activation)


@implements(reference.maxima_backward, "cpu")
def maxima_backward(dy: Array, x: Array, y: Array, sweeps: Sweeps) -> Any:
    if not can_gather(x, input_sizes(sweeps)):
        return NotImplemented
    plan = _plan(len(x), sweeps, x.shape[-1])
    if not dy.shape == y.shape == plan.shape:
        return NotImplemented
    wanted_parts = ceil_div(target_task_count() // 2, len(x))
    part_size = MAX_VECTOR_WIDTH * ceil_div(x.shape[-1], MAX_VECTOR_WIDTH * wanted_parts)
    dx = memory.empty(x.shape)
    count = ceil_div(x.shape[-1], part_size)
    run("maxima_backward", len(x) * count, *map(contiguous, (dy, x, y)), dx, count, part_size, *plan.tables)
    return dx


@cache_plan
def _divisors(counts: Counts) -> Array | None:
    return functools.reduce(np.multiply.outer, map(np.array, counts)).astype("float32") if counts else None


@implements(reference.sums, "cpu")
def sums(x: Array, sweeps: Sweeps, counts: Counts = ()) -> Any:
    if not can_gather(x, input_sizes(sweeps)):
        return NotImplemented
    return gather("window_sums", x, _plan(len(x), sweeps, x.shape[-1]), _divisors(counts))


@cache_plan
def _backward_plan(samples: int, sweeps: Sweeps, channels: int, counts: Counts) -> GatherPlan:
    axes = window_links(sweeps)
    if counts:
        axes = [axis._replace(weights=1 / np.array(c)[axis.targets]) for axis, c in zip(axes, counts, strict=True)]
    return plan_gather(samples, [axis.reversed() for axis in axes], channels, bool(counts))


@implements(reference.sums_backward, "cpu")
def sums_backward(dy: Array, sweeps: Sweeps, counts: Counts = ()) -> Any:
    if not can_gather(dy, output_sizes(sweeps)):
        return NotImplemented
    plan = _backward_plan(len(dy), sweeps, dy.shape[-1], counts)
    return gather("window_blend" if counts else "window_sums", dy, plan, plan.weights)
