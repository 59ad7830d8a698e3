"""Convolution into very few channels, such as an image's, which would leave most of a vector idle.

One product gives each cell's share for every tap side by side, and each result then adds up those that reach it. The
kernel's gradient has the filters as its rows, and reads its columns from the input in place.
"""

import math

import numpy as np

from nnlib.common.arrays import Array, ArrayShape
from nnlib.engines.cpu import memory, target
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.tuned import gemm
from nnlib.engines.cpu.tuned.copying import contiguous, transpose_matrices
from nnlib.engines.cpu.tuned.epilogues import NO_EPILOGUE, Epilogue
from nnlib.engines.cpu.tuned.tasks import cache_plan, ceil_div, grid_offsets, strides_of
from nnlib.engines.cpu.tuned.windows import GatherPlan, Links, Sweeps, output_sizes, plan_gather, window_links
from nnlib.reference.sums import sum_over

_MOST_CHANNELS, _FEWEST_INPUTS, _FEWEST_TAPS = 4, 16, 4
_MOST_GROWTH = 4
"""The shares may take so many times the input's memory."""
_GRADIENT_SHARES = 32
_LINE_LENGTHS = range(8, 1025)


def is_worthwhile(inputs: int, outputs: int, sweeps: Sweeps) -> bool:
    taps = math.prod(sweep.window for sweep in sweeps)
    is_narrow = outputs <= _MOST_CHANNELS and inputs >= _FEWEST_INPUTS and taps >= _FEWEST_TAPS
    return is_narrow and taps * outputs <= _MOST_GROWTH * inputs


def pack_by_share(kernel: Array, backward: bool) -> Array:
    """Return the panels of (inputs, taps * outputs). In the backward pass, the inputs are the filters."""
    by_input = kernel if backward else kernel.swapaxes(0, 1)
    matrix = contiguous(np.moveaxis(by_input, 1, -1))
    return gemm.pack_panels(matrix, 1, len(matrix), matrix[0].size, 0)


@cache_plan
def _plan(
    x: ArrayShape, outputs: int, sweeps: Sweeps, backward: bool
) -> tuple[ArrayShape, int, tuple[object, ...], GatherPlan]:
    taps = math.prod(sweep.window for sweep in sweeps)
    cells = math.prod(x[:-1])
    product = gemm.plan([gemm.Axis(cells, x[-1], taps * outputs)], grid_offsets([1], [0]), x[-1], taps * outputs, 1, 0)
    axes: list[Links] = []
    for links, stride in zip(window_links(sweeps, 1), strides_of([*x[1:-1], taps]), strict=False):
        own = links.reversed() if backward else links
        # The shares are numbered through a whole sample, so only the first axis counts them.
        count = 1 if axes else cells // x[0] * taps
        sources = own.sources * stride + own.weights
        axes.append(own._replace(source_count=count, sources=sources, weights=np.ones(len(sources))))
    return (cells, taps * outputs), *product, plan_gather(x[0], axes, outputs, weighted=True)


def convolve(
    x: Array, panels: Array, bias: Array | None, outputs: int, sweeps: Sweeps, backward: bool, epilogue: Epilogue
) -> Array:
    """The arrays must be contiguous."""
    shape, tasks, arguments, gathering = _plan(x.shape, outputs, sweeps, backward)
    shares, y = memory.empty(shape), memory.empty(gathering.shape)
    run("product", tasks, x, panels, shares, None, None, *NO_EPILOGUE, *arguments)
    run("window_blend", gathering.tasks, shares, y, gathering.weights, bias, *epilogue, *gathering.arguments)
    return y


def suits_gradient(x: ArrayShape, filters: int, sweeps: Sweeps) -> bool:
    if not sweeps or sweeps[-1].dilation > 1 or sweeps[-1].count not in _LINE_LENGTHS:
        return False
    lanes = target.current().lanes
    lines = x[0] * math.prod(output_sizes(sweeps[:-1]))
    vectors, rest = divmod(sweeps[-1].window * x[-1], lanes)
    return filters <= lanes and vectors > 1 and not rest and lines >= _GRADIENT_SHARES // 2


@cache_plan
def _plan_gradient(padded: ArrayShape, filters: int, sweeps: Sweeps) -> tuple[int, tuple[object, ...]]:
    sample, *steps, pixel, _ = strides_of(padded)
    *outer, last = sweeps
    pairs = list(zip(outer, steps, strict=True))
    lines = grid_offsets([padded[0], *output_sizes(sweeps[:-1])], [sample, *(s.stride * step for s, step in pairs)])
    taps = grid_offsets([s.window for s in outer], [s.dilation * step for s, step in pairs])
    per_task = ceil_div(len(lines), _GRADIENT_SHARES)
    columns = last.window * pixel
    _, width, height = gemm.panels_for(columns)
    sizes = filters, last.count, last.stride * pixel, columns, width, height
    return ceil_div(len(lines), per_task), (lines, len(lines), per_task, taps, len(taps), *sizes)


def backward_kernel(dy: Array, padded: Array, sweeps: Sweeps) -> Array:
    """Return (filters, channels, taps)."""
    tasks, arguments = _plan_gradient(padded.shape, dy.shape[-1], sweeps)
    partial = memory.empty((tasks, dy.shape[-1], math.prod(sweep.window for sweep in sweeps), padded.shape[-1]))
    run("gradient_by_filter", tasks, contiguous(dy), padded, partial, *arguments)
    return transpose_matrices(sum_over(partial, (0,))[0])
