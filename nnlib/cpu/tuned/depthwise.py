"""Convolution in which each filter reads one channel. Several filters on a channel each get a copy of it."""

import math

import numpy as np

from nnlib.arrays import Array
from nnlib.cpu import memory, target
from nnlib.cpu.library import run
from nnlib.cpu.tuned.moves import contiguous, transposed
from nnlib.cpu.tuned.pointwise import rectified
from nnlib.cpu.tuned.tasks import parts, remembered, split
from nnlib.cpu.tuned.windows import Gathering, Sweeps, gather, gathering, window_links
from nnlib.reference.pointwise import UNCHANGED, Rectifier

_PIXELS_PER_SUM = 128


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


@remembered
def _plan_3x3(samples: int, sweeps: Sweeps, filters: int) -> tuple[tuple[int, ...], int, tuple[object, ...]] | None:
    if [(sweep.window, sweep.dilation, sweep.stride) for sweep in sweeps] not in ([(3, 1, 1)] * 2, [(3, 1, 2)] * 2):
        return None
    (down, across), width = sweeps, target.current().width
    blocks, zeros = parts(filters, width), np.zeros(across.size * filters, "float32")
    tasks, per_task = split(items := samples * down.count * blocks, 2 * across.count * width)
    sizes = down.size, zeros.size, filters, down.count, across.count, down.stride, down.before, across.before
    return (samples, down.count, across.count, filters), tasks, (zeros, *sizes, blocks, items, per_task)


def _convolved(x: Array, weights: Array, bias: Array | None, sweeps: Sweeps, rectifier: Rectifier) -> Array:
    if not (plan := _plan_3x3(len(x), sweeps, x.shape[-1])):
        return gather("depthwise", x, _plan(len(x), sweeps, x.shape[-1], False), weights, bias, rectifier)
    shape, tasks, arguments = plan
    y = memory.empty(shape)
    run("depthwise_3x3", tasks, contiguous(x), y, weights, bias, *rectifier, *arguments)
    return y


def forward(
    x: Array, weights: Array, bias: Array | None, sweeps: Sweeps, addend: Array | None, rectifier: Rectifier
) -> Array:
    x = _per_filter(x, weights.shape[1])
    if addend is None:
        return _convolved(x, weights, bias, sweeps, rectifier)
    return rectified(_convolved(x, weights, bias, sweeps, UNCHANGED), addend, rectifier)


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
