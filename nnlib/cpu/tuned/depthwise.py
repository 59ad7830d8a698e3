"""Convolution in which each filter reads one channel. Several filters on a channel each get a copy of it."""

import math

from nnlib.arrays import Array
from nnlib.cpu import memory
from nnlib.cpu.library import run
from nnlib.cpu.tuned.moves import contiguous, transposed
from nnlib.cpu.tuned.pointwise import rectified
from nnlib.cpu.tuned.tasks import parts, remembered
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


def forward(
    x: Array, weights: Array, bias: Array | None, sweeps: Sweeps, addend: Array | None, rectifier: Rectifier
) -> Array:
    x, plan = _per_filter(x, weights.shape[1]), _plan(len(x), sweeps, weights.shape[1], False)
    if addend is None:
        return gather("depthwise", x, plan, weights, bias, rectifier)
    return rectified(gather("depthwise", x, plan, weights, bias, UNCHANGED), addend, rectifier)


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
