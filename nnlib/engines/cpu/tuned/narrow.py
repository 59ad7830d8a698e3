"""Convolution into very few channels, such as an image's, which would leave most of a vector idle.

One product gives each cell's share for every tap side by side, and each result then adds up those that reach it.
"""

import math

import numpy as np

from nnlib.common.arrays import Array, ArrayShape
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.tuned import gemm
from nnlib.engines.cpu.tuned.copying import contiguous
from nnlib.engines.cpu.tuned.epilogues import NO_EPILOGUE, Epilogue
from nnlib.engines.cpu.tuned.tasks import cache_plan, grid_offsets, strides_of
from nnlib.engines.cpu.tuned.windows import GatherPlan, Links, Sweeps, plan_gather, window_links

_MOST_CHANNELS, _FEWEST_INPUTS, _FEWEST_TAPS = 4, 16, 4
_MOST_GROWTH = 4
"""The shares may take so many times the input's memory."""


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
    taps, cells = math.prod(sweep.window for sweep in sweeps), math.prod(x[:-1])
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
