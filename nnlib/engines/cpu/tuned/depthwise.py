"""Convolution in which each filter reads one channel. Several filters on a channel each get a copy of it."""

import math
from typing import NamedTuple

import numpy as np

from nnlib.common.arrays import Array, ArrayShape
from nnlib.engines.cpu import memory, target
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.tuned.copying import contiguous, transpose_matrices
from nnlib.engines.cpu.tuned.epilogues import Epilogue
from nnlib.engines.cpu.tuned.tasks import cache_plan, ceil_div, split_into_tasks
from nnlib.engines.cpu.tuned.windows import GatherPlan, Sweeps, gather, plan_gather, window_links
from nnlib.reference.sums import sum_over

_PIXELS_PER_SUM = 128


class DepthwisePlan(NamedTuple):
    kernel: str
    shape: ArrayShape
    tasks: int
    arguments: tuple[object, ...]


def pack_by_tap(kernel: Array) -> Array:
    """Lay out a kernel as (taps, filters)."""
    return transpose_matrices(kernel.reshape(1, len(kernel), -1))[0]


@cache_plan
def _plan(samples: int, sweeps: Sweeps, filters: int, backward: bool) -> GatherPlan:
    axes = [axis.reversed() if backward else axis for axis in window_links(sweeps, filters)]
    return plan_gather(samples, axes, filters)


def _repeat_per_filter(x: Array, filters: int) -> Array:
    return x if x.shape[-1] == filters else x.repeat(filters // x.shape[-1], axis=-1)


def forward_plan(samples: int, sweeps: Sweeps, filters: int) -> DepthwisePlan:
    if [(sweep.window, sweep.dilation, sweep.stride) for sweep in sweeps] not in ([(3, 1, 1)] * 2, [(3, 1, 2)] * 2):
        plan = _plan(samples, sweeps, filters, False)
        return DepthwisePlan("depthwise", plan.shape, plan.tasks, plan.arguments)
    down, across = sweeps
    width = target.current().width
    blocks = ceil_div(filters, width)
    zeros = np.zeros(across.size * filters, "float32")
    lines = samples * down.count
    tasks, per_task = split_into_tasks(lines, 2 * across.count * width * blocks)
    sizes = down.size, zeros.size, filters, down.count, across.count, down.stride, down.before, across.before
    shape = samples, down.count, across.count, filters
    return DepthwisePlan("depthwise_3x3", shape, tasks, (zeros, *sizes, blocks, lines * blocks, per_task * blocks))


def forward(x: Array, weights: Array, bias: Array | None, plan: DepthwisePlan, epilogue: Epilogue) -> Array:
    """The arrays must be contiguous."""
    kernel, shape, tasks, arguments = plan
    y = memory.empty(shape)
    run(kernel, tasks, _repeat_per_filter(x, shape[-1]), y, weights, bias, *epilogue, *arguments)
    return y


def backward_data(dy: Array, weights: Array, bias: Array | None, sweeps: Sweeps, groups: int) -> Array:
    plan = _plan(len(dy), sweeps, dy.shape[-1], True)
    if dy.shape[-1] == groups:
        return gather("depthwise", dy, plan, weights, bias)
    dx = gather("depthwise", dy, plan, weights).reshape(*plan.shape[:-1], groups, -1).sum(axis=-1)
    return dx if bias is None else dx + bias


def backward_kernel(dy: Array, x: Array, sweeps: Sweeps) -> Array:
    """Return (filters, taps)."""
    filters = dy.shape[-1]
    taps = math.prod(sweep.window for sweep in sweeps)
    plan = _plan(len(x), sweeps, filters, False)
    per_task = _PIXELS_PER_SUM * ceil_div(taps, 4)
    partial = memory.empty((ceil_div(plan.pixels, per_task), taps, filters))
    arrays = contiguous(dy), contiguous(_repeat_per_filter(x, filters)), partial
    run("depthwise_backward_kernel", len(partial), *arrays, taps * filters, *plan.tables, plan.pixels, per_task)
    return transpose_matrices(sum_over(partial, (0,)))[0]
