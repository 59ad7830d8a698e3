"""Convolution and its two gradients: our tiles, cuBLAS, or the depthwise kernels."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from nnlib.common.arrays import Array, matches_shape, namespace
from nnlib.common.dispatch import implements
from nnlib.common.geometry import Sweep
from nnlib.data.batching import batch_slices
from nnlib.engines.gpu import blas
from nnlib.engines.gpu.launch import launch
from nnlib.engines.gpu.tuned import channels, depthwise, tiles
from nnlib.engines.gpu.tuned.pointwise import apply_epilogue_in_place
from nnlib.engines.gpu.tuned.shapes import Windows, describe_windows, empty
from nnlib.engines.gpu.tuned.tiles import ProductShape
from nnlib.reference import convolution as reference
from nnlib.reference.convolution import is_depthwise, split_groups
from nnlib.reference.formulas import BoundFormula
from nnlib.reference.pointwise import NO_RELU, Activation, ReluParams, apply_epilogue

_WORKSPACE = 2**26
"""The values that are unfolded at once."""
_MOST_FUSED_DEPTH = 256
"""Up to so many inputs, an epilogue's own pass over the results costs more than cuBLAS's product gains."""


def _filters_last(kernel: Array) -> Array:
    """View (K, C/G, ...window) as (...window, C/G, K), the order in which the kernels read it."""
    return kernel.transpose(*range(2, kernel.ndim), 1, 0)


def _filters_first(weights: Array) -> Array:
    """Undo `_filters_last`."""
    return weights.transpose(-1, -2, *range(weights.ndim - 2))


def arrange_kernel(kernel: Array) -> Array:
    """Return an equal array that `forward` reads without a copy."""
    if math.prod(kernel.shape[2:]) == 1 and kernel.shape[1] > _MOST_FUSED_DEPTH:
        return kernel  # cuBLAS takes either order
    return _filters_first(namespace(kernel).ascontiguousarray(_filters_last(kernel)))


def _group_matrices(kernel: Array, groups: int) -> Array:
    """Return (G, T * C/G, K/G)."""
    return _filters_last(kernel).reshape(-1, groups, len(kernel) // groups).swapaxes(0, 1)


def _kernel_fits(kernel: Array, w: Windows, groups: int) -> bool:
    return kernel.ndim >= 2 and kernel.shape[2:] == w.extents and groups > 0 and len(kernel) % groups == 0


def _convolve(
    x: Array, weights: Array, bias: Array | None, w: Windows, groups: int, addend: Array | None, relu: ReluParams
) -> Array:
    """weights: (...window, C/G, K)."""
    width, filters = weights.shape[-2:]
    y = empty(x, (len(x), *w.counts, filters))
    shape = ProductShape(len(x) * w.positions, filters // groups, w.taps * width, width, groups)
    tiling = tiles.choose_tiling(shape, x)
    if tiling.slices == 1:
        tiles.launch_tiles("convolve", shape, tiling, x, weights, bias, addend, y, w.struct, relu)
        return y
    slices = empty(x, (tiling.slices, y.size))
    tiles.launch_tiles("convolve", shape, tiling, x, weights, None, None, slices, w.struct, NO_RELU)
    launch("join_slices", y.size, filters, slices, bias, addend, y, tiling.slices, relu)
    return y


@implements(reference.forward, "gpu")
def forward(
    x: Array,
    kernel: Array,
    bias: Array | None,
    sweeps: Sequence[Sweep],
    groups: int,
    addend: Array | None,
    activation: Activation,
) -> Any:
    w = describe_windows(sweeps)
    if not (w.fit_input(x) and _kernel_fits(kernel, w, groups) and x.shape[-1] == kernel.shape[1] * groups):
        return NotImplemented
    if not matches_shape(bias, kernel.shape[:1]):
        return NotImplemented
    shape = (len(x), *w.counts, len(kernel))
    if not matches_shape(addend, shape):
        return apply_epilogue(forward(x, kernel, bias, sweeps, groups, None, NO_RELU), addend, activation)
    weights = _filters_last(kernel)
    if is_depthwise(kernel, groups):
        compute = functools.partial(depthwise.convolve, x, weights, bias, w, addend)
    elif not w.is_pointwise or (weights.flags.c_contiguous and kernel.shape[1] <= _MOST_FUSED_DEPTH):
        compute = functools.partial(_convolve, x, weights, bias, w, groups, addend)
    else:
        y = empty(x, shape)
        blas.multiply(split_groups(x, groups), _group_matrices(kernel, groups), split_groups(y, groups))
        return apply_epilogue_in_place(y, bias, addend, activation)
    if isinstance(activation, BoundFormula):
        return apply_epilogue(compute(NO_RELU), None, activation)
    return compute(activation)


@implements(reference.backward_data, "gpu")
def backward_data(dy: Array, kernel: Array, bias: Array | None, sweeps: Sequence[Sweep], groups: int) -> Any:
    w = describe_windows(sweeps)
    if not (w.fit_output(dy) and _kernel_fits(kernel, w, groups) and dy.shape[-1] == len(kernel)):
        return NotImplemented
    width = kernel.shape[1]
    if not matches_shape(bias, (groups * width,)):
        return NotImplemented
    if is_depthwise(kernel, groups):
        return depthwise.backward_data(dy, _filters_last(kernel), bias, w)
    if w.mirrored and not w.is_pointwise:
        return _convolve(dy, _mirror(kernel, groups), bias, w.mirrored, groups, None, NO_RELU)
    dx = empty(dy, (len(dy), *w.sizes, groups * width))
    weights = _group_matrices(kernel, groups).swapaxes(1, 2)
    if w.is_pointwise:
        blas.multiply(split_groups(dy, groups), weights, split_groups(dx, groups))
        return apply_epilogue_in_place(dx, bias, None, NO_RELU)
    # With a stride, most of a mirrored window would meet no value of dy.
    for samples in batch_slices(len(dy), max(1, _WORKSPACE // (w.positions * w.taps * groups * width))):
        part = dx[samples]
        columns = empty(dy, (groups, len(part) * w.positions, w.taps * width))
        blas.multiply(split_groups(dy[samples], groups), weights, columns)
        launch("col2im", part.size, width, columns, bias, part, w.struct, groups, columns.shape[1], w.taps)
    return dx


def _mirror(kernel: Array, groups: int) -> Array:
    """Return the weights that take dy to dx: (...window, K/G, C), with each axis of the window reversed."""
    extents = kernel.shape[2:]
    by_group = kernel.reshape(groups, -1, *kernel.shape[1:]).transpose(*range(3, kernel.ndim + 1), 1, 0, 2)
    weights = namespace(kernel).ascontiguousarray(by_group[(slice(None, None, -1),) * len(extents)])
    return weights.reshape(*extents, len(kernel) // groups, -1)


@implements(reference.backward_kernel, "gpu")
def backward_kernel(dy: Array, x: Array, sweeps: Sequence[Sweep], groups: int) -> Any:
    w = describe_windows(sweeps)
    if not (w.fit_input(x) and w.fit_output(dy) and len(x) == len(dy)) or x.shape[-1] % groups or dy.shape[-1] % groups:
        return NotImplemented
    width, filters = x.shape[-1] // groups, dy.shape[-1]
    if 1 < groups == x.shape[-1] == filters:
        dweights = depthwise.backward_kernel(dy, x, w)
    elif w.is_pointwise:
        dkernel = empty(x, (groups, filters // groups, width))
        blas.multiply(split_groups(dy, groups).swapaxes(1, 2), split_groups(x, groups), dkernel)
        return dkernel.reshape(filters, width, *w.extents)
    else:
        shape = ProductShape(w.taps * width, filters // groups, len(x) * w.positions, width, groups)
        tiling = tiles.choose_tiling(shape, x)
        slices = empty(x, (tiling.slices, shape.rows * filters))
        tiles.launch_tiles("convolve_backward_kernel", shape, tiling, x, dy, slices, w.struct, NO_RELU)
        dweights = slices if tiling.slices == 1 else channels.sum_rows(slices)[0]
    return _filters_first(dweights.reshape(*w.extents, width, filters))
