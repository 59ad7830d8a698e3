"""Pooling over one to three spatial axes, channels first."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnlib.builtins import matrices
from nnlib.builtins.matrices import Matrix, Sizes
from nnlib.common.arrays import Array, axis_back, axis_last
from nnlib.common.errors import check_choice
from nnlib.common.geometry import Sweep
from nnlib.layers.pooling import cell_counts
from nnlib.reference import pooling
from nnlib.reference.copying import contiguous
from nnlib.reference.pointwise import NO_RELU


@dataclass
class _Pooling:
    kind: str
    shape: Sizes
    sweeps: tuple[Sweep, ...]

    @property
    def result_shape(self) -> Sizes:
        return *self.shape[:2], *(sweep.count for sweep in self.sweeps)

    @property
    def counts(self) -> pooling.Counts:
        return cell_counts(self.sweeps, count_padding=True) if self.kind == "avg" else ()

    def forward(self, x: Array) -> Array:
        x = axis_last(x, 1)
        if self.kind == "max":
            return axis_back(pooling.maxima(x, self.sweeps, NO_RELU), 1)
        return axis_back(pooling.sums(x, self.sweeps, self.counts), 1)

    def backward(self, dy: Array, x: Array | None = None) -> Array:
        if x is None:
            return axis_back(pooling.sums_backward(axis_last(dy, 1), self.sweeps, self.counts), 1)
        x = contiguous(axis_last(x, 1))
        y = pooling.maxima(x, self.sweeps, NO_RELU)
        return axis_back(pooling.maxima_backward(axis_last(dy, 1), x, y, self.sweeps), 1)


def _parse_pooling(
    input: Matrix,
    kind: str,
    input_shape: Sizes | None,
    pool_size: Sizes | None,
    stride: Sizes | None,
    padding: Sizes | None,
    rounding: str,
) -> _Pooling:
    check_choice("kind", kind, ["max", "avg", "sum"])
    check_choice("rounding", rounding, ["valid", "full"])
    if input_shape is None and np.ndim(input) == 2:
        raise ValueError("input is a matrix, so input_shape must say what it stands for, as in [N, C, H, W]")
    shape = matrices.parse_sizes("input_shape", np.shape(input) if input_shape is None else input_shape, [3, 4, 5])
    rank = len(shape) - 2
    window = shape[2:] if pool_size is None else matrices.parse_sizes("pool_size", pool_size, [rank])
    if stride is None:
        stride = [1] * rank
    if padding is None:
        padding = [0] * rank
    sweeps = matrices.parse_sweeps(shape[2:], window, stride, padding, rounding == "full")
    if kind == "max" and any(sweep.before >= sweep.window for sweep in sweeps):
        raise ValueError(
            f"with the padding {list(padding)}, a window of {list(window)} has no cell to take a maximum of"
        )
    return _Pooling(kind, shape, sweeps)


def pool(
    input: Matrix,
    kind: str,
    *,
    input_shape: Sizes | None = None,
    pool_size: Sizes | None = None,
    stride: Sizes | None = None,
    padding: Sizes | None = None,
    rounding: str = "valid",
) -> Array:
    """Take each window's "max", "avg" or "sum". Padding counts in an average, and never wins a maximum.

    `input` is (N, C, ...spatial) or, like the result, a matrix that stands for `input_shape`. Without `pool_size` the
    window is the whole image. The result's size rounds down for "valid", and up for "full", as in Caffe.
    """
    pool_op = _parse_pooling(input, kind, input_shape, pool_size, stride, padding, rounding)
    y = matrices.map_rows(pool_op.forward, *matrices.as_tensors(input=(input, pool_op.shape)))
    return y if np.ndim(input) == 2 else y.reshape(pool_op.result_shape)


def pool_backward(
    input: Matrix,
    dout: Matrix,
    kind: str,
    *,
    input_shape: Sizes | None = None,
    pool_size: Sizes | None = None,
    stride: Sizes | None = None,
    padding: Sizes | None = None,
    rounding: str = "valid",
) -> Array:
    """Return the gradient of `input`, whose values only "max" reads. Of equal maxima, the first takes it."""
    pool_op = _parse_pooling(input, kind, input_shape, pool_size, stride, padding, rounding)
    x, dy = matrices.as_tensors(input=(input, pool_op.shape), dout=(dout, pool_op.result_shape))
    if matrices.is_all_zero(dy):
        return matrices.zero_matrix(pool_op.shape, dy).reshape(np.shape(input))
    operands = [dy, x] if kind == "max" else [dy]
    return matrices.map_rows(pool_op.backward, *operands).reshape(np.shape(input))


def max_pool(input: Matrix, **options: Any) -> Array:
    """Take each window's maximum. As `pool`, with its `input_shape`, `pool_size`, `stride` and `padding`."""
    return pool(input, "max", **options)


def max_pool_backward(input: Matrix, dout: Matrix, **options: Any) -> Array:
    """Return the gradient of `input` for `max_pool`."""
    return pool_backward(input, dout, "max", **options)


def avg_pool(input: Matrix, **options: Any) -> Array:
    """Average each window. As `pool`, with its `input_shape`, `pool_size`, `stride` and `padding`."""
    return pool(input, "avg", **options)


def avg_pool_backward(input: Matrix, dout: Matrix, **options: Any) -> Array:
    """Return the gradient of `input` for `avg_pool`."""
    return pool_backward(input, dout, "avg", **options)
