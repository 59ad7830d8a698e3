"""Convolution and its two gradients as products, or through the depthwise and Winograd kernels."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nnlib.common import array_cache
from nnlib.common.arrays import Array, ArrayShape, matches_shape
from nnlib.common.dispatch import Mode, implements, mode
from nnlib.common.geometry import Sweep
from nnlib.engines.cpu import memory, recording
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.tuned import depthwise, gemm, narrow, winograd
from nnlib.engines.cpu.tuned.copying import contiguous, contiguous_or_none, transpose_matrices, zero_pad
from nnlib.engines.cpu.tuned.epilogues import NO_EPILOGUE, plan_epilogue
from nnlib.engines.cpu.tuned.gemm import Axis
from nnlib.engines.cpu.tuned.tasks import cache_plan, ceil_div, grid_offsets, strides_of
from nnlib.engines.cpu.tuned.windows import Sweeps, input_sizes, output_sizes
from nnlib.reference import convolution as reference
from nnlib.reference.formulas import BoundFormula
from nnlib.reference.pointwise import NO_RELU, Activation, add_relu, apply_epilogue
from nnlib.reference.sums import sum_over

MarginPairs = tuple[tuple[int, int], ...]

# The kernel's gradient reads a cache line of the input for each step, so fewer steps fit in a block.
_GRADIENT_DEPTH = 256
_GRADIENT_SHARES = 16
_GRADIENT_VALUES = 2**19
_SECTIONS = 16


def prepare_once(kernel: Array, prepare: Callable[..., Array], *options: object) -> Array:
    """Return `prepare(kernel, *options)`, which for a model's own parameter runs only once."""
    cache = array_cache.cache_of(kernel)
    if cache is None:
        return prepare(contiguous(kernel), *options)
    result = cache.get((prepare, options))
    if result is None:
        result = cache[prepare, options] = prepare(contiguous(kernel), *options)
    return result


def _shapes_agree(x: ArrayShape, kernel: ArrayShape, y: ArrayShape, sweeps: Sweeps, groups: int) -> bool:
    windows = tuple(sweep.window for sweep in sweeps)
    return (
        len(sweeps) <= 3
        and kernel[0] % groups == 0
        and x == (y[0], *input_sizes(sweeps), kernel[1] * groups)
        and y == (x[0], *output_sizes(sweeps), kernel[0])
        and kernel[2:] == windows
    )


def _padded_strides(shape: ArrayShape, margins: MarginPairs) -> list[int]:
    widened = [size + sum(pair) for size, pair in zip(shape[1:-1], margins, strict=True)]
    return strides_of([shape[0], *widened, shape[-1]])


def _input_layout(shape: ArrayShape, sweeps: Sweeps) -> tuple[MarginPairs, list[int], list[int]]:
    """Return the margins, the strides between samples and positions, and those between the window's cells."""
    margins = tuple((s.before, s.padded_size - s.before - s.size) for s in sweeps)
    strides = _padded_strides(shape, margins)
    pairs = list(zip(sweeps, strides[1:-1], strict=True))
    return margins, [strides[0], *(s.stride * step for s, step in pairs)], [s.dilation * step for s, step in pairs]


@dataclass(frozen=True, slots=True)
class _ForwardPlan:
    shape: ArrayShape
    bias_shape: ArrayShape
    depthwise_plan: depthwise.DepthwisePlan | None = None
    suits_winograd: bool = False
    margins: MarginPairs = ()
    """Empty if all are 0."""
    tasks: int = 0
    arguments: tuple[object, ...] = ()
    is_narrow: bool = False


@cache_plan
def _forward_plan(x: ArrayShape, kernel: ArrayShape, sweeps: Sweeps, groups: int) -> _ForwardPlan | None:
    shape = (x[0], *output_sizes(sweeps), kernel[0])
    if not _shapes_agree(x, kernel, shape, sweeps, groups):
        return None
    if kernel[1] == 1 < groups:
        return _ForwardPlan(shape, shape[-1:], depthwise.forward_plan(x[0], sweeps, kernel[0]))
    if groups == 1 and all(sweep.stride == 1 for sweep in sweeps) and narrow.is_worthwhile(x[-1], kernel[0], sweeps):
        return _ForwardPlan(shape, shape[-1:], is_narrow=True)
    margins, positions, cells = _input_layout(x, sweeps)
    axes = list(map(Axis, shape[:-1], positions, strides_of(shape)))
    plan = gemm.plan(axes, grid_offsets(kernel[2:], cells), kernel[1], kernel[0] // groups, groups, kernel[1])
    suits_winograd = groups == 1 and winograd.is_worthwhile(x, kernel, sweeps)
    margins = margins if any(map(any, margins)) else ()
    return _ForwardPlan(shape, shape[-1:], None, suits_winograd, margins, *plan)


@implements(reference.forward, "cpu")
def forward(
    x: Array,
    kernel: Array,
    bias: Array | None,
    sweeps: Sweeps,
    groups: int,
    addend: Array | None,
    activation: Activation,
) -> Any:
    plan = _forward_plan(x.shape, kernel.shape, sweeps, groups)
    if plan is None or not matches_shape(bias, plan.bias_shape) or not matches_shape(addend, plan.shape):
        return NotImplemented
    if _is_long_filter(kernel, sweeps):
        recording.refuse()
        if np.isfinite(x).all():  # the last section ends in zeros
            y = _filter_in_sections(x, kernel, *sweeps)
            return apply_epilogue(y if bias is None else y + bias, addend, activation)
    epilogue = plan_epilogue(activation)
    if epilogue is None or ((plan.depthwise_plan or plan.is_narrow) and addend is not None):
        y = forward(x, kernel, bias, sweeps, groups, None, NO_RELU)
        if isinstance(activation, BoundFormula):
            return apply_epilogue(y if addend is None else add_relu(y, addend, NO_RELU), None, activation)
        return add_relu(y, addend, activation)
    x = contiguous(x)
    bias = contiguous_or_none(bias)
    addend = contiguous_or_none(addend)
    if plan.depthwise_plan:
        return depthwise.forward(x, prepare_once(kernel, depthwise.pack_by_tap), bias, plan.depthwise_plan, epilogue)
    if plan.is_narrow:
        panels = prepare_once(kernel, narrow.pack_by_share, False)
        return narrow.convolve(x, panels, bias, len(kernel), sweeps, False, epilogue)
    y = memory.empty(plan.shape)
    may_round = plan.suits_winograd and mode.get() is Mode.PREDICTING
    if may_round and array_cache.cache_of(kernel) is not None and winograd.is_accurate_on(x):
        winograd.convolve(x, prepare_once(kernel, winograd.transform_kernel), y, bias, addend, epilogue, sweeps)
        return y
    if plan.margins:
        x = zero_pad(x, plan.margins)
    panels = prepare_once(kernel, gemm.pack_by_filter, groups)
    run("product", plan.tasks, x, panels, y, bias, addend, *epilogue, *plan.arguments)
    return y


def _is_long_filter(kernel: Array, sweeps: Sweeps) -> bool:
    is_one_filter = len(kernel) == len(sweeps) == 1
    return is_one_filter and sweeps[0].dilation == 1 and sweeps[0].window >= _SECTIONS * max(sweeps[0].stride, 4)


def _filter_in_sections(x: Array, kernel: Array, sweep: Sweep) -> Array:
    """Run one long filter as a short one for each of its sections, and add up their delayed results.

    That fills a vector's lanes. It also rounds less than one running sum, which shows in a cascade of low-pass filters.
    """
    delay = ceil_div(sweep.window, _SECTIONS * sweep.stride)
    length = delay * sweep.stride
    added = _SECTIONS * length - sweep.window
    sections = np.pad(kernel[0], ((0, 0), (0, added))).reshape(-1, _SECTIONS, length).swapaxes(0, 1)
    positions = sweep.count + (_SECTIONS - 1) * delay
    section_sweep = sweep._replace(window=length, after=sweep.after + added, count=positions)
    parts = forward(x, sections, None, (section_sweep,), 1, None, NO_RELU)
    y = np.zeros((len(x), sweep.count), "float64")
    for section in range(_SECTIONS):
        y += parts[:, section * delay : section * delay + sweep.count, section]
    return y[..., None].astype("float32")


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
        yield _Phase(first, ceil_div(sweep.size - first, sweep.stride), taps)


def _dy_padding(sweep: Sweep, phases: list[_Phase]) -> tuple[int, int]:
    """Return the zeros that dy needs before and after, so that every tap of every phase reads inside it."""
    spans = [(position, position + phase.cells) for phase in phases for _, position in phase.taps]
    return max([0, *(-start for start, _ in spans)]), max([0, *(stop - sweep.count for _, stop in spans)])


def _offset(indices: list[int], strides: list[int]) -> int:
    return sum(index * stride for index, stride in zip(indices, strides, strict=False))


@cache_plan
def _backward_plan(
    x: ArrayShape, kernel: ArrayShape, dy: ArrayShape, sweeps: Sweeps, groups: int
) -> tuple[MarginPairs, tuple[int, ...], list[tuple[int, tuple[object, ...]]]]:
    """Return the margins of dy, the order of the taps in a panel, and a product for each combination of phases."""
    phases = [list(_phases(sweep)) for sweep in sweeps]
    filters = kernel[0] // groups
    windows = kernel[2:]
    dy_padding = tuple(map(_dy_padding, sweeps, phases))
    in_strides, out_strides = _padded_strides(dy, dy_padding), strides_of(x)
    steps = [1, *(sweep.stride for sweep in sweeps)]
    order: list[int] = []
    plans = []
    for combination in itertools.product(*phases):
        taps = list(itertools.product(*(phase.taps for phase in combination)))
        starts = []
        for tap_by_axis in taps:
            positions = [at + before for (_, at), (before, _) in zip(tap_by_axis, dy_padding, strict=True)]
            starts.append(_offset(positions, in_strides[1:]))
            order.append(_offset([tap for tap, _ in tap_by_axis], strides_of(windows)))
        cells = [x[0], *(phase.cells for phase in combination)]
        axes = [Axis(n, a, step * b) for n, a, step, b in zip(cells, in_strides, steps, out_strides, strict=False)]
        out_start = _offset([phase.first for phase in combination], out_strides[1:])
        depths = (len(order) - len(taps)) * filters, math.prod(windows) * filters
        run_starts = np.array(starts, "int64")
        plans.append(
            gemm.plan(axes, run_starts, filters, kernel[1], groups, filters, out_start=out_start, depths=depths)
        )
    unused_taps = sorted(set(range(math.prod(windows))) - set(order))
    return dy_padding, (*order, *unused_taps), plans


@implements(reference.backward_data, "cpu")
def backward_data(dy: Array, kernel: Array, bias: Array | None, sweeps: Sweeps, groups: int) -> Any:
    shape = (len(dy), *input_sizes(sweeps), kernel.shape[1] * groups)
    if not _shapes_agree(shape, kernel.shape, dy.shape, sweeps, groups) or not matches_shape(bias, shape[-1:]):
        return NotImplemented
    if kernel.shape[1] == 1 < groups:
        weights = prepare_once(kernel, depthwise.pack_by_tap)
        return depthwise.backward_data(dy, weights, contiguous_or_none(bias), sweeps, groups)
    if groups == 1 and narrow.is_worthwhile(len(kernel), shape[-1], sweeps):
        panels = prepare_once(kernel, narrow.pack_by_share, True)
        return narrow.convolve(contiguous(dy), panels, contiguous_or_none(bias), shape[-1], sweeps, True, NO_EPILOGUE)
    margins, order, plans = _backward_plan(shape, kernel.shape, dy.shape, sweeps, groups)
    dy = zero_pad(dy, margins)
    dx = memory.empty(shape)
    panels = prepare_once(kernel, gemm.pack_by_channel, groups, order)
    for tasks, arguments in plans:
        run("product", tasks, dy, panels, dx, contiguous_or_none(bias), None, *NO_EPILOGUE, *arguments)
    return dx


@cache_plan
def _gradient_plan(
    x: ArrayShape, kernel: ArrayShape, sweeps: Sweeps, groups: int
) -> tuple[MarginPairs, int, int, tuple[object, ...]]:
    """Plan dkernel as (shares, C/G, ...window, K). A small one is summed in shares of the pixels (split-K)."""
    margins, positions, cells = _input_layout(x, sweeps)
    pixels = [x[0], *output_sizes(sweeps)]
    out_strides = strides_of([*kernel[1:], kernel[0]])
    axes = list(map(Axis, [*kernel[2:], kernel[1]], [*cells, 1], [*out_strides[1:-1], out_strides[0]]))
    blocks = math.prod(pixels) // _GRADIENT_DEPTH
    shares = max(1, min(_GRADIENT_SHARES, _GRADIENT_VALUES // math.prod(kernel), blocks))
    run_starts = grid_offsets(pixels[:-1], positions[:-1])
    filters = kernel[0] // groups
    plan = gemm.plan(
        axes, run_starts, pixels[-1], filters, groups, kernel[1],
        step=positions[-1], max_depth=_GRADIENT_DEPTH, shares=shares,
    )  # fmt: skip
    return margins, shares, *plan


@implements(reference.backward_kernel, "cpu")
def backward_kernel(dy: Array, x: Array, sweeps: Sweeps, groups: int) -> Any:
    filters = dy.shape[-1]
    shape = (filters, x.shape[-1] // groups, *(sweep.window for sweep in sweeps))
    if not _shapes_agree(x.shape, shape, dy.shape, sweeps, groups):
        return NotImplemented
    if shape[1] == 1 < groups:
        return depthwise.backward_kernel(dy, x, sweeps).reshape(shape)
    if groups == 1 and narrow.suits_gradient(x.shape, filters, sweeps):
        return narrow.backward_kernel(dy, zero_pad(x, _input_layout(x.shape, sweeps)[0]), sweeps).reshape(shape)
    margins, shares, tasks, arguments = _gradient_plan(x.shape, shape, sweeps, groups)
    panels = contiguous(dy)
    if groups > 1 or filters != gemm.panels_for(filters).width:
        panels = gemm.pack_panels(panels, groups, dy.size // filters, filters, filters // groups)
    sums = memory.empty((shares, math.prod(shape[1:]), filters))
    run("product", tasks, zero_pad(x, margins), panels, sums, None, None, *NO_EPILOGUE, *arguments)
    return transpose_matrices(sum_over(sums, (0,)) if shares > 1 else sums).reshape(shape)
