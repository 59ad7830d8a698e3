"""Convolution and its two gradients: im2col and cuBLAS, or the depthwise kernels."""

from collections.abc import Iterator, Sequence
from typing import Any

from nnlib.common.arrays import Array, matches_shape, namespace
from nnlib.common.dispatch import implements
from nnlib.common.geometry import Sweep
from nnlib.data.batching import batch_slices
from nnlib.engines.gpu.launch import launch
from nnlib.engines.gpu.tuned.channels import count_chunks, reduce_partials
from nnlib.engines.gpu.tuned.pointwise import apply_epilogue_in_place
from nnlib.engines.gpu.tuned.shapes import Windows, describe_windows, empty
from nnlib.reference import convolution as reference
from nnlib.reference.convolution import filter_matrices, is_depthwise, split_groups, weights_by_tap
from nnlib.reference.formulas import BoundFormula
from nnlib.reference.pointwise import NO_RELU, Activation, apply_epilogue

_WORKSPACE = 2**26
"""The values that are unfolded at once."""


def _kernel_fits(kernel: Array, w: Windows, groups: int) -> bool:
    return kernel.ndim >= 2 and kernel.shape[2:] == w.extents and groups > 0 and len(kernel) % groups == 0


def _grouped_matmul(a: Array, b: Array, out: Array | None = None) -> Array:
    """Multiply each group's matrices. Only CuPy's `dot` takes a transposed one without copying it."""
    xp = namespace(a)
    if out is None:
        out = empty(a, (*a.shape[:2], b.shape[2]))
    for rows in batch_slices(a.shape[1], _WORKSPACE):  # CuPy cuts a matrix's sizes to 32 bits
        if len(a) == 1:
            xp.dot(a[0, rows], b[0], out=out[0, rows])
        else:
            xp.matmul(a[:, rows], b, out=out[:, rows])
    return out


def _im2col_chunks(x: Array, w: Windows, groups: int) -> Iterator[tuple[slice, Array]]:
    """Yield some of the M rows at a time, and their (G, rows, T * C/G)."""
    x = namespace(x).ascontiguousarray(x)
    width = x.shape[-1] // groups
    for rows in batch_slices(len(x) * w.positions, max(1, _WORKSPACE // (w.taps * x.shape[-1]))):
        if w.is_pointwise:
            yield rows, split_groups(x, groups)[:, rows]
            continue
        count = rows.stop - rows.start
        columns = empty(x, (groups, count, w.taps * width))
        launch("im2col", columns.size, width, x, columns, w.struct, groups, count, w.taps, rows.start)
        yield rows, columns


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
    if isinstance(activation, BoundFormula):  # cuBLAS takes no epilogue of ours
        return apply_epilogue(forward(x, kernel, bias, sweeps, groups, addend, NO_RELU), None, activation)
    if not matches_shape(addend, shape):
        return apply_epilogue(forward(x, kernel, bias, sweeps, groups, None, NO_RELU), addend, activation)
    y = empty(x, shape)
    if is_depthwise(kernel, groups):
        launch("depthwise", y.size, groups, x, weights_by_tap(kernel), bias, addend, y, w.struct, activation)
        return y
    weights = filter_matrices(kernel, groups).swapaxes(1, 2)
    products = split_groups(y, groups)
    for rows, columns in _im2col_chunks(x, w, groups):
        _grouped_matmul(columns, weights, products[:, rows])
    return apply_epilogue_in_place(y, bias, addend, activation)


@implements(reference.backward_data, "gpu")
def backward_data(dy: Array, kernel: Array, bias: Array | None, sweeps: Sequence[Sweep], groups: int) -> Any:
    w = describe_windows(sweeps)
    if not (w.fit_output(dy) and _kernel_fits(kernel, w, groups) and dy.shape[-1] == len(kernel)):
        return NotImplemented
    width = kernel.shape[1]
    if not matches_shape(bias, (groups * width,)):
        return NotImplemented
    dx = empty(dy, (len(dy), *w.sizes, groups * width))
    if is_depthwise(kernel, groups):
        launch("depthwise_backward_data", dx.size, groups, dy, weights_by_tap(kernel), bias, dx, w.struct)
        return dx
    weights = filter_matrices(kernel, groups)
    if w.is_pointwise:
        _grouped_matmul(split_groups(dy, groups), weights, split_groups(dx, groups))
        return apply_epilogue_in_place(dx, bias, None, NO_RELU)
    for samples in batch_slices(len(dy), max(1, _WORKSPACE // (w.positions * w.taps * groups * width))):
        columns = _grouped_matmul(split_groups(dy[samples], groups), weights)
        part = dx[samples]
        launch("col2im", part.size, width, columns, bias, part, w.struct, groups, columns.shape[1], w.taps)
    return dx


def _depthwise_gradient(dy: Array, x: Array, w: Windows) -> Array:
    """Return (T * C,)."""
    channels = x.shape[-1]
    positions = len(x) * w.positions
    chunks = count_chunks(positions, w.taps * channels)
    partial = empty(x, (1, chunks, w.taps * channels), "float64")
    launch("depthwise_backward_kernel", partial.size, channels, dy, x, partial, w.struct, positions, chunks, w.taps)
    return reduce_partials(partial, x)


@implements(reference.backward_kernel, "gpu")
def backward_kernel(dy: Array, x: Array, sweeps: Sequence[Sweep], groups: int) -> Any:
    w = describe_windows(sweeps)
    xp = namespace(x)
    if not (w.fit_input(x) and w.fit_output(dy) and len(x) == len(dy)) or x.shape[-1] % groups or dy.shape[-1] % groups:
        return NotImplemented
    if 1 < groups == x.shape[-1] == dy.shape[-1]:
        return _depthwise_gradient(dy, x, w).reshape(w.taps, groups).T.reshape(groups, 1, *w.extents)
    gradients = split_groups(dy, groups).swapaxes(1, 2)
    parts = (_grouped_matmul(gradients[..., rows], columns) for rows, columns in _im2col_chunks(x, w, groups))
    return xp.moveaxis(sum(parts, start=next(parts)).reshape(dy.shape[-1], *w.extents, -1), -1, 1)
