"""Convolution in which each filter reads one channel. Several filters on a channel each get a copy of it."""

import math
from typing import NamedTuple

import numpy as np

from nnlib.common.arrays import Array, Shape
from nnlib.engines.cpu import memory, target
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.tuned.copying import contiguous, transposed
from nnlib.engines.cpu.tuned.pointwise import rectified
from nnlib.engines.cpu.tuned.tasks import parts, remembered, split
from nnlib.engines.cpu.tuned.windows import Gathering, Sweeps, gather, gathering, window_links
from nnlib.reference.pointwise import UNCHANGED, Rectifier

_PIXELS_PER_SUM = 128


class DepthwisePlan(NamedTuple):
    kernel: str
    shape: Shape
    tasks: int
    arguments: tuple[object, ...]


def by_tap(kernel: Array) -> Array:
    """Return (taps, filters)."""
    return transposed(kernel.reshape(1, len(kernel), -1))[0]


@remembered
def _plan(samples: int, sweeps: Sweeps, filters: int, backward: bool) -> Gathering:
    return gathering(
        samples, [axis.reversed() if backward else axis for axis in window_links(sweeps, filters)], filters
    )


def _per_filter(x: Array, filters: int) -> Array:
    return x if x.shape[-1] == filters else x.repeat(filters // x.shape[-1], axis=-1)


def forward_plan(samples: int, sweeps: Sweeps, filters: int) -> DepthwisePlan:
    if [(sweep.window, sweep.dilation, sweep.stride) for sweep in sweeps] not in ([(3, 1, 1)] * 2, [(3, 1, 2)] * 2):
        plan = _plan(samples, sweeps, filters, False)
        return DepthwisePlan("depthwise", plan.shape, plan.tasks, plan.arguments)
    (down, across), width = sweeps, target.current().width
    blocks, zeros = parts(filters, width), np.zeros(across.size * filters, "float32")
    tasks, per_task = split(items := samples * down.count * blocks, 2 * across.count * width)
    sizes = down.size, zeros.size, filters, down.count, across.count, down.stride, down.before, across.before
    shape = samples, down.count, across.count, filters
    return DepthwisePlan("depthwise_3x3", shape, tasks, (zeros, *sizes, blocks, items, per_task))


def forward(
    x: Array, weights: Array, bias: Array | None, plan: DepthwisePlan, addend: Array | None, rectifier: Rectifier
) -> Array:
    """The arrays are contiguous."""
    kernel, shape, tasks, arguments = plan
    y, first = memory.empty(shape), rectifier if addend is None else UNCHANGED
    run(kernel, tasks, _per_filter(x, shape[-1]), y, weights, bias, *first, *arguments)
    return y if addend is None else rectified(y, addend, rectifier)


def backward_data(dy: Array, weights: Array, bias: Array | None, sweeps: Sweeps, groups: int) -> Array:
    plan = _plan(len(dy), sweeps, dy.shape[-1], True)
    if dy.shape[-1] == groups:
        return gather("depthwise", dy, plan, weights, bias)
    dx = gather("depthwise", dy, plan, weights).reshape(*plan.shape[:-1], groups, -1).sum(axis=-1)
    return dx if bias is None else dx + bias


def backward_kernel(dy: Array, x: Array, sweeps: Sweeps) -> Array:
    """Return (filters, taps)."""
    filters, taps = dy.shape[-1], math.prod(sweep.window for sweep in sweeps)
    plan, per_task = _plan(len(x), sweeps, filters, False), _PIXELS_PER_SUM * parts(taps, 4)
    partial = memory.empty((parts(plan.pixels, per_task), taps, filters))
    arrays = contiguous(dy), contiguous(_per_filter(x, filters)), partial
    run("depthwise_backward_kernel", len(partial), *arrays, taps * filters, *plan.tables, plan.pixels, per_task)
    return partial.sum(axis=0, dtype="float64").T.astype("float32", order="C")
