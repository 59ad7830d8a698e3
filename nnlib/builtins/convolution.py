"""Convolution and its two gradients. input_shape: [N, C, H, W]; filter_shape: [K, C, R, S]."""

import numpy as np

from nnlib.builtins import matrices
from nnlib.builtins.matrices import Matrix, Sizes
from nnlib.common.arrays import Array, axis_back, axis_last
from nnlib.common.geometry import Sweep
from nnlib.common.sparse import Batch, SparseBatch
from nnlib.data.batching import batch_slices
from nnlib.reference import convolution, sparse
from nnlib.reference.pointwise import NO_RELU

_MAX_DENSITY = 0.08
"""Above it, the dense kernel is faster."""


def _resolve_shapes(
    input_shape: Sizes, filter_shape: Sizes, stride: Sizes, padding: Sizes
) -> tuple[Sizes, Sizes, Sizes, tuple[Sweep, ...]]:
    """Return the shapes of the input, the filter and the result, and the windows."""
    x = matrices.parse_sizes("input_shape", input_shape, [4])
    kernel = matrices.parse_sizes("filter_shape", filter_shape, [4])
    if x[1] != kernel[1]:
        raise ValueError(f"input_shape has {x[1]} channels, but filter_shape has {kernel[1]}")
    sweeps = matrices.parse_sweeps(x[2:], kernel[2:], stride, padding)
    return x, kernel, (x[0], kernel[0], *(sweep.count for sweep in sweeps)), sweeps


def _is_sparse_enough(x: Batch) -> bool:
    return isinstance(x, SparseBatch) and x.xp is np and x.rows.nnz <= _MAX_DENSITY * x.size


def conv2d(
    input: Matrix,
    filter: Matrix,
    *,
    input_shape: Sizes,
    filter_shape: Sizes,
    stride: Sizes = (1, 1),
    padding: Sizes = (0, 0),
) -> Array:
    """Convolve images with filters: (N, K * P * Q).

    P is (H + 2 * padding - R) // stride + 1, and Q likewise.
    """
    x_shape, kernel_shape, y_shape, sweeps = _resolve_shapes(input_shape, filter_shape, stride, padding)
    x, kernels = matrices.as_tensors(input=(input, x_shape), filter=(filter, kernel_shape))
    kernel = kernels[:]  # dense, even if the filter is sparse
    if matrices.product_is_zero(x, kernel):
        return matrices.zero_matrix(y_shape, x)
    if isinstance(x, SparseBatch) and _is_sparse_enough(x) and matrices.is_finite(kernel):
        return matrices.to_matrix(axis_back(sparse.forward(kernel, x.rows, sweeps), 1))
    return matrices.map_rows(
        lambda part: axis_back(convolution.forward(axis_last(part, 1), kernel, None, sweeps, 1, None, NO_RELU), 1), x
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
    x_shape, kernel_shape, y_shape, sweeps = _resolve_shapes(input_shape, filter_shape, stride, padding)
    kernels, dy = matrices.as_tensors(filter=(filter, kernel_shape), dout=(dout, y_shape))
    kernel = kernels[:]
    if matrices.product_is_zero(dy, kernel):
        return matrices.zero_matrix(x_shape, dy)
    return matrices.map_rows(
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
    x_shape, kernel_shape, y_shape, sweeps = _resolve_shapes(input_shape, filter_shape, stride, padding)
    x, dy = matrices.as_tensors(input=(input, x_shape), dout=(dout, y_shape))
    dfilter = matrices.zero_matrix(kernel_shape, x)
    if matrices.product_is_zero(x, dy):
        return dfilter
    for rows in batch_slices(len(x), matrices.rows_per_batch(x, dy)):
        dy_rows = axis_last(dy[rows], 1)
        if isinstance(x, SparseBatch) and _is_sparse_enough(x) and matrices.is_finite(dy_rows):
            dfilter += sparse.backward_kernel(dy_rows, x.rows[rows], sweeps)
        else:
            dfilter += convolution.backward_kernel(dy_rows, axis_last(x[rows], 1), sweeps, 1).reshape(dfilter.shape)
    return dfilter
