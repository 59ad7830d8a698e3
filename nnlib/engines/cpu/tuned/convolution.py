"""Convolution and its two gradients as products, or through the depthwise and Winograd kernels."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nnlib.common import array_cache
from nnlib.common.arrays import Array, Shape, fits
from nnlib.common.dispatch import Mode, implements, mode
from nnlib.common.geometry import Sweep
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.tuned import depthwise, gemm, winograd
from nnlib.engines.cpu.tuned.copying import contiguous, optional, padded, transposed
from nnlib.engines.cpu.tuned.gemm import Axis
from nnlib.engines.cpu.tuned.tasks import offsets, parts, remembered, strides_of
from nnlib.engines.cpu.tuned.windows import Sweeps, counts, sizes
from nnlib.reference import convolution as reference
from nnlib.reference.pointwise import UNCHANGED, Rectifier

Margins = tuple[tuple[int, int], ...]

# The kernel's gradient reads a cache line of the input for each step, so fewer steps fit in a block.
_GRADIENT_DEPTH = 256
_GRADIENT_SHARES, _GRADIENT_VALUES = 16, 2**19


def prepared(kernel: Array, prepare: Callable[..., Array], *options: object) -> Array:
    """Return `prepare(kernel, *options)`, which for a model's own parameter runs only once."""
    notes = array_cache.notes(kernel)
    if notes is None:
        return prepare(contiguous(kernel), *options)
    if (result := notes.get((prepare, options))) is None:
        result = notes[prepare, options] = prepare(contiguous(kernel), *options)
    return result


def _fit(x: Shape, kernel: Shape, y: Shape, sweeps: Sweeps, groups: int) -> bool:
    windows = tuple(sweep.window for sweep in sweeps)
    return (
        len(sweeps) <= 3
        and kernel[0] % groups == 0
        and x == (y[0], *sizes(sweeps), kernel[1] * groups)
        and y == (x[0], *counts(sweeps), kernel[0])
        and kernel[2:] == windows
    )


def _padded_strides(shape: Shape, margins: Margins) -> list[int]:
    widened = [size + sum(pair) for size, pair in zip(shape[1:-1], margins, strict=True)]
    return strides_of([shape[0], *widened, shape[-1]])


def _input_layout(shape: Shape, sweeps: Sweeps) -> tuple[Margins, list[int], list[int]]:
    """Return the margins, the strides between samples and positions, and those between the window's cells."""
    margins = tuple((s.before, s.padded_size - s.before - s.size) for s in sweeps)
    strides = _padded_strides(shape, margins)
    pairs = list(zip(sweeps, strides[1:-1], strict=True))
    return margins, [strides[0], *(s.stride * step for s, step in pairs)], [s.dilation * step for s, step in pairs]


@dataclass(frozen=True, slots=True)
class _Forward:
    shape: Shape
    bias_shape: Shape
    by_channel: depthwise.DepthwisePlan | None = None
    suits_winograd: bool = False
    margins: Margins = ()
    """Empty if all are 0."""
    tasks: int = 0
    arguments: tuple[object, ...] = ()


@remembered
def _forward_plan(x: Shape, kernel: Shape, sweeps: Sweeps, groups: int) -> _Forward | None:
    shape = (x[0], *counts(sweeps), kernel[0])
    if not _fit(x, kernel, shape, sweeps, groups):
        return None
    if kernel[1] == 1 < groups:
        return _Forward(shape, shape[-1:], depthwise.forward_plan(x[0], sweeps, kernel[0]))
    margins, positions, cells = _input_layout(x, sweeps)
    axes = list(map(Axis, shape[:-1], positions, strides_of(shape)))
    plan = gemm.plan(axes, offsets(kernel[2:], cells), kernel[1], kernel[0] // groups, groups, kernel[1])
    suits_winograd = groups == 1 and winograd.pays(x, kernel, sweeps)
    return _Forward(shape, shape[-1:], None, suits_winograd, margins if any(map(any, margins)) else (), *plan)


@implements(reference.forward, "cpu")
def forward(
    x: Array, kernel: Array, bias: Array | None, sweeps: Sweeps, groups: int, addend: Array | None, rectifier: Rectifier
) -> Any:
    plan = _forward_plan(x.shape, kernel.shape, sweeps, groups)
    if plan is None or not fits(bias, plan.bias_shape) or not (addend is None or fits(addend, plan.shape)):
        return NotImplemented
    x, bias, addend = contiguous(x), optional(bias), addend if addend is None else contiguous(addend)
    if plan.by_channel:
        return depthwise.forward(x, prepared(kernel, depthwise.by_tap), bias, plan.by_channel, addend, rectifier)
    y = memory.empty(plan.shape)
    may_round = plan.suits_winograd and mode.get() is Mode.PREDICTING
    if may_round and array_cache.notes(kernel) is not None and winograd.is_accurate_on(x):
        winograd.convolve(x, prepared(kernel, winograd.transformed), y, bias, addend, rectifier, sweeps)
        return y
    x, panels = padded(x, plan.margins) if plan.margins else x, prepared(kernel, gemm.packed_by_filter, groups)
    run("product", plan.tasks, x, panels, y, bias, addend, *rectifier, *plan.arguments)
    return y


class _Phase(NamedTuple):
    """The cells of an axis that are a multiple of the stride apart. The same taps reach them all."""

    first: int
    cells: int
    taps: list[tuple[int, int]]
    """Each with the position from which it reaches the first cell."""


def _phases(sweep: Sweep) -> Iterator[_Phase]:
    for first in range(min(sweep.stride, sweep.size)):
        reach = [(tap, first + sweep.before - tap * sweep.dilation) for tap in reversed(range(sweep.window))]
        taps = [(tap, distance // sweep.stride) for tap, distance in reach if distance % sweep.stride == 0]
        yield _Phase(first, parts(sweep.size - first, sweep.stride), taps)


def _overreach(sweep: Sweep, phases: list[_Phase]) -> tuple[int, int]:
    spans = [(position, position + phase.cells) for phase in phases for _, position in phase.taps]
    return max([0, *(-start for start, _ in spans)]), max([0, *(stop - sweep.count for _, stop in spans)])


@remembered
def _backward_plan(
    x: Shape, kernel: Shape, dy: Shape, sweeps: Sweeps, groups: int
) -> tuple[Margins, tuple[int, ...], list[tuple[int, tuple[object, ...]]]]:
    """Return the margins of dy, the order of the taps in a panel, and a product for each combination of phases."""
    phases, filters, windows = [list(_phases(sweep)) for sweep in sweeps], kernel[0] // groups, kernel[2:]
    overreach = tuple(map(_overreach, sweeps, phases))
    in_strides, out_strides = _padded_strides(dy, overreach), strides_of(x)
    steps = [1, *(sweep.stride for sweep in sweeps)]
    order: list[int] = []
    plans = []
    for combination in itertools.product(*phases):
        taps = list(itertools.product(*(phase.taps for phase in combination)))
        starts = [
            sum((at + m[0]) * s for (_, at), m, s in zip(t, overreach, in_strides[1:], strict=False)) for t in taps
        ]
        cells = [x[0], *(phase.cells for phase in combination)]
        plans.append(
            gemm.plan(
                [Axis(n, a, step * b) for n, a, step, b in zip(cells, in_strides, steps, out_strides, strict=False)],
                *(np.array(starts, "int64"), filters, kernel[1], groups, filters),
                out_start=sum(phase.first * s for phase, s in zip(combination, out_strides[1:], strict=False)),
                depths=(len(order) * filters, math.prod(windows) * filters),
            )
        )
        order += [sum(tap * s for (tap, _), s in zip(t, strides_of(windows), strict=False)) for t in taps]
    return overreach, (*order, *sorted(set(range(math.prod(windows))) - set(order))), plans


@implements(reference.backward_data, "cpu")
def backward_data(dy: Array, kernel: Array, bias: Array | None, sweeps: Sweeps, groups: int) -> Any:
    shape = (len(dy), *sizes(sweeps), kernel.shape[1] * groups)
    if not _fit(shape, kernel.shape, dy.shape, sweeps, groups) or not fits(bias, shape[-1:]):
        return NotImplemented
    if kernel.shape[1] == 1 < groups:
        return depthwise.backward_data(dy, prepared(kernel, depthwise.by_tap), optional(bias), sweeps, groups)
    margins, order, plans = _backward_plan(shape, kernel.shape, dy.shape, sweeps, groups)
    dy, dx = padded(dy, margins), memory.empty(shape)
    panels = prepared(kernel, gemm.packed_by_channel, groups, order)
    for tasks, arguments in plans:
        run("product", tasks, dy, panels, dx, optional(bias), None, *UNCHANGED, *arguments)
    return dx


@remembered
def _gradient_plan(
    x: Shape, kernel: Shape, sweeps: Sweeps, groups: int
) -> tuple[Margins, int, int, tuple[object, ...]]:
    """The result is (shares, C/G, ...window, K). A small one is summed in shares, each of some pixels."""
    margins, positions, cells = _input_layout(x, sweeps)
    pixels, out_strides = [x[0], *counts(sweeps)], strides_of([*kernel[1:], kernel[0]])
    axes = list(map(Axis, [*kernel[2:], kernel[1]], [*cells, 1], [*out_strides[1:-1], out_strides[0]]))
    blocks = math.prod(pixels) // _GRADIENT_DEPTH
    shares = max(1, min(_GRADIENT_SHARES, _GRADIENT_VALUES // math.prod(kernel), blocks))
    plan = gemm.plan(
        *(axes, offsets(pixels[:-1], positions[:-1]), pixels[-1], kernel[0] // groups, groups, kernel[1]),
        step=positions[-1],
        most_depth=_GRADIENT_DEPTH,
        shares=shares,
    )
    return margins, shares, *plan


@implements(reference.backward_kernel, "cpu")
def backward_kernel(dy: Array, x: Array, sweeps: Sweeps, groups: int) -> Any:
    filters = dy.shape[-1]
    shape = (filters, x.shape[-1] // groups, *(sweep.window for sweep in sweeps))
    if not _fit(x.shape, shape, dy.shape, sweeps, groups):
        return NotImplemented
    if shape[1] == 1 < groups:
        return depthwise.backward_kernel(dy, x, sweeps).reshape(shape)
    margins, shares, tasks, arguments = _gradient_plan(x.shape, shape, sweeps, groups)
    panels = gemm.packed(contiguous(dy), groups, dy.size // filters, filters, filters // groups)
    sums = memory.empty((shares, math.prod(shape[1:]), filters))
    run("product", tasks, padded(x, margins), panels, sums, None, None, *UNCHANGED, *arguments)
    return transposed(sums.sum(axis=0, keepdims=True) if shares > 1 else sums).reshape(shape)
