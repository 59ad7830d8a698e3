"""Convolution and its two gradients. input_shape: [N, C, H, W]; filter_shape: [K, C, R, S]."""

import numpy as np

from nnlib.builtins import matrices
from nnlib.builtins.matrices import Matrix, Sizes
from nnlib.common.arrays import Array, axis_back, axis_last
from nnlib.common.geometry import Sweep
from nnlib.common.sparse import Batch, SparseBatch
from nnlib.data.batching import spans
from nnlib.reference import convolution, sparse
from nnlib.reference.pointwise import UNCHANGED

_MOST_DENSITY = 0.08
"""Above it, the dense kernel is faster."""


def _shapes(
    input_shape: Sizes, filter_shape: Sizes, stride: Sizes, padding: Sizes
) -> tuple[Sizes, Sizes, Sizes, tuple[Sweep, ...]]:
    """Return the shapes of the input, the filter and the result, and the windows."""
    x = matrices.whole_numbers("input_shape", input_shape, [4])
    kernel = matrices.whole_numbers("filter_shape", filter_shape, [4])
    if x[1] != kernel[1]:
        raise ValueError(f"input_shape has {x[1]} channels, but filter_shape has {kernel[1]}")
    sweeps = matrices.sweeps(x[2:], kernel[2:], stride, padding)
    return x, kernel, (x[0], kernel[0], *(sweep.count for sweep in sweeps)), sweeps


def _is_thin(x: Batch) -> bool:
    return isinstance(x, SparseBatch) and x.xp is np and x.rows.nnz <= _MOST_DENSITY * x.size


def conv2d(
    input: Matrix,
    filter: Matrix,
    *,
    input_shape: Sizes,
    filter_shape: Sizes,
    stride: Sizes = (1, 1),
    padding: Sizes = (0, 0),
) -> Array:
    """Return (N, K * P * Q), where P is (H + 2 * padding - R) // stride + 1, and Q likewise."""
    x_shape, kernel_shape, y_shape, sweeps = _shapes(input_shape, filter_shape, stride, padding)
    x, kernels = matrices.tensors(input=(input, x_shape), filter=(filter, kernel_shape))
    if matrices.product_is_zero(x, kernel := kernels[:]):
        return matrices.zeros(y_shape, x)
    if isinstance(x, SparseBatch) and _is_thin(x) and matrices.is_finite(kernel):
        return matrices.flat(axis_back(sparse.forward(kernel, x.rows, sweeps), 1))
    return matrices.by_rows(
        lambda part: axis_back(convolution.forward(axis_last(part, 1), kernel, None, sweeps, 1, None, UNCHANGED), 1), x
    )


def conv2d_backward_data(
    filter: Matrix,
    dout: Matrix,
    *,
    input_shape: Sizes,
    filter_shape: Sizes,
    stride: Sizes = (1, 1),
    padding: Sizes = (0, 0),
) -> Array:
    """Return the input's gradient: (N, C * H * W)."""
    x_shape, kernel_shape, y_shape, sweeps = _shapes(input_shape, filter_shape, stride, padding)
    kernels, dy = matrices.tensors(filter=(filter, kernel_shape), dout=(dout, y_shape))
    if matrices.product_is_zero(dy, kernel := kernels[:]):
        return matrices.zeros(x_shape, dy)
    return matrices.by_rows(
        lambda part: axis_back(convolution.backward_data(axis_last(part, 1), kernel, None, sweeps, 1), 1), dy
    )


def conv2d_backward_filter(
    input: Matrix,
    dout: Matrix,
    *,
    input_shape: Sizes,
    filter_shape: Sizes,
    stride: Sizes = (1, 1),
    padding: Sizes = (0, 0),
) -> Array:
    """Return the filter's gradient: (K, C * R * S)."""
    x_shape, kernel_shape, y_shape, sweeps = _shapes(input_shape, filter_shape, stride, padding)
    x, dy = matrices.tensors(input=(input, x_shape), dout=(dout, y_shape))
    total = matrices.zeros(kernel_shape, x)
    for span in [] if matrices.product_is_zero(x, dy) else spans(len(x), matrices.rows_at_once(x, dy)):
        part = axis_last(dy[span], 1)
        if isinstance(x, SparseBatch) and _is_thin(x) and matrices.is_finite(part):
            total += sparse.backward_kernel(part, x.rows[span], sweeps)
        else:
            total += convolution.backward_kernel(part, axis_last(x[span], 1), sweeps, 1).reshape(total.shape)
    return total
