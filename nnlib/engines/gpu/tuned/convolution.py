"""Convolution and its two gradients: unfolded windows through cuBLAS, or the depthwise kernels."""

from collections.abc import Iterator, Sequence
from typing import Any

from nnlib.common.arrays import Array, fits, namespace
from nnlib.common.dispatch import implements
from nnlib.common.geometry import Sweep
from nnlib.data.batching import spans
from nnlib.engines.gpu.launch import launch
from nnlib.engines.gpu.tuned.channels import added_up, chunks_of
from nnlib.engines.gpu.tuned.pointwise import finished_in_place
from nnlib.engines.gpu.tuned.shapes import Windows, empty, windows
from nnlib.reference import convolution as reference
from nnlib.reference.convolution import by_group, filters, is_depthwise, weights_by_tap
from nnlib.reference.pointwise import UNCHANGED, Rectifier, finished

_WORKSPACE = 2**26
"""The values that are unfolded at once."""


def _suits(kernel: Array, w: Windows, groups: int) -> bool:
    return kernel.ndim >= 2 and kernel.shape[2:] == w.extents and groups > 0 and len(kernel) % groups == 0


def _product(a: Array, b: Array, out: Array | None = None) -> Array:
    """Multiply each group's matrices. Only CuPy's `dot` takes a transposed one without copying it."""
    xp, out = namespace(a), empty(a, (*a.shape[:2], b.shape[2])) if out is None else out
    for rows in spans(a.shape[1], _WORKSPACE):  # CuPy cuts a matrix's sizes to 32 bits
        if len(a) == 1:
            xp.dot(a[0, rows], b[0], out=out[0, rows])
        else:
            xp.matmul(a[:, rows], b, out=out[:, rows])
    return out


def _unfolded(x: Array, w: Windows, groups: int) -> Iterator[tuple[slice, Array]]:
    """Yield some of the M rows at a time, and their (G, rows, T * C/G)."""
    x, width = namespace(x).ascontiguousarray(x), x.shape[-1] // groups
    for rows in spans(len(x) * w.positions, max(1, _WORKSPACE // (w.taps * x.shape[-1]))):
        if w.are_pixels:
            yield rows, by_group(x, groups)[:, rows]
            continue
        columns = empty(x, (groups, count := rows.stop - rows.start, w.taps * width))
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
    rectifier: Rectifier,
) -> Any:
    w = windows(sweeps)
    if not (w.take(x) and _suits(kernel, w, groups) and x.shape[-1] == kernel.shape[1] * groups):
        return NotImplemented
    if not fits(bias, kernel.shape[:1]):
        return NotImplemented
    if not fits(addend, shape := (len(x), *w.counts, len(kernel))):
        return finished(forward(x, kernel, bias, sweeps, groups, None, UNCHANGED), addend, rectifier)
    y = empty(x, shape)
    if is_depthwise(kernel, groups):
        launch("depthwise", y.size, groups, x, weights_by_tap(kernel), bias, addend, y, w.struct, rectifier)
        return y
    weights, products = filters(kernel, groups).swapaxes(1, 2), by_group(y, groups)
    for rows, columns in _unfolded(x, w, groups):
        _product(columns, weights, products[:, rows])
    return finished_in_place(y, bias, addend, rectifier)


@implements(reference.backward_data, "gpu")
def backward_data(dy: Array, kernel: Array, bias: Array | None, sweeps: Sequence[Sweep], groups: int) -> Any:
    w = windows(sweeps)
    if not (w.give(dy) and _suits(kernel, w, groups) and dy.shape[-1] == len(kernel)):
        return NotImplemented
    width = kernel.shape[1]
    if not fits(bias, (groups * width,)):
        return NotImplemented
    dx = empty(dy, (len(dy), *w.sizes, groups * width))
    if is_depthwise(kernel, groups):
        launch("depthwise_backward_data", dx.size, groups, dy, weights_by_tap(kernel), bias, dx, w.struct)
        return dx
    weights = filters(kernel, groups)
    if w.are_pixels:
        _product(by_group(dy, groups), weights, by_group(dx, groups))
        return finished_in_place(dx, bias, None, UNCHANGED)
    for samples in spans(len(dy), max(1, _WORKSPACE // (w.positions * w.taps * groups * width))):
        columns, part = _product(by_group(dy[samples], groups), weights), dx[samples]
        launch("col2im", part.size, width, columns, bias, part, w.struct, groups, columns.shape[1], w.taps)
    return dx


def _depthwise_gradient(dy: Array, x: Array, w: Windows) -> Array:
    """Return (T * C,)."""
    channels, positions = x.shape[-1], len(x) * w.positions
    partial = empty(x, (1, chunks := chunks_of(positions), w.taps * channels), "float64")
    launch("depthwise_backward_kernel", partial.size, channels, dy, x, partial, w.struct, positions, chunks, w.taps)
    return added_up(partial, x)


@implements(reference.backward_kernel, "gpu")
def backward_kernel(dy: Array, x: Array, sweeps: Sequence[Sweep], groups: int) -> Any:
    w, xp = windows(sweeps), namespace(x)
    if not (w.take(x) and w.give(dy) and len(x) == len(dy)) or x.shape[-1] % groups or dy.shape[-1] % groups:
        return NotImplemented
    if 1 < groups == x.shape[-1] == dy.shape[-1]:
        return _depthwise_gradient(dy, x, w).reshape(w.taps, groups).T.reshape(groups, 1, *w.extents)
    gradients = by_group(dy, groups).swapaxes(1, 2)
    parts = (_product(gradients[..., rows], columns) for rows, columns in _unfolded(x, w, groups))
    return xp.moveaxis(sum(parts, start=next(parts)).reshape(dy.shape[-1], *w.extents, -1), -1, 1)
