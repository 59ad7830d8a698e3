"""Dense layers and convolutions over one to three spatial axes."""

import math
import operator

from nnlib.common import geometry
from nnlib.common.arrays import Array, ArrayShape, from_channels_last, to_channels_last
from nnlib.common.geometry import Padding, PerAxis, Sweep
from nnlib.reference import channels, convolution, copying
from nnlib.reference.pointwise import NO_RELU, Activation
from nnlib.reference.products import multiply_matrices
from nnlib.reference.sums import sum_to

__all__ = [
    "conv", "conv_backward", "conv_transpose", "conv_transpose_backward", "dense", "dense_backward", "dot",
    "dot_backward", "matmul", "matmul_backward",
]  # fmt: skip

Gradients = tuple[Array, Array, Array | None]
ConvGeometry = tuple[tuple[Sweep, ...], int]
"""A convolution's windows and its count of groups, in Python's integers: NumPy's narrow ones would overflow."""


def _bias_gradient(dy: Array, bias: Array | None) -> Array | None:
    if bias is None:
        return None
    return channels.sums(dy) if bias.shape == dy.shape[-1:] else sum_to(dy, bias.shape)


def _mismatch_error(given: int, wanted: int, unit: str) -> ValueError:
    return ValueError(f"the kernel takes {wanted} {unit}, but its input has {given}")


def dense(x: Array, kernel: Array, bias: Array | None = None, *, axis: int = -1) -> Array:
    """Return x @ kernel.T + bias, where the axes from `axis` on hold the C features. kernel: (K, C); bias: (K,)."""
    return dense_with_epilogue(x, kernel, bias, axis, None, NO_RELU)


def dense_with_epilogue(
    x: Array, kernel: Array, bias: Array | None, axis: int, addend: Array | None, activation: Activation
) -> Array:
    """Apply `dense`, add `addend`, which has the result's shape, and apply `activation`."""
    width = math.prod(x.shape[axis:])
    if width != kernel.shape[1]:
        raise _mismatch_error(width, kernel.shape[1], "values")
    addend = None if addend is None else addend.reshape(-1, len(kernel))
    y = convolution.forward(x.reshape(-1, width), kernel, bias, (), 1, addend, activation)
    return y.reshape(*x.shape[:axis], len(kernel))


def dense_backward(dout: Array, x: Array, kernel: Array, bias: Array | None = None) -> Gradients:
    """Return the gradients of `dense`: (dx, dkernel, dbias)."""
    dy = dout.reshape(-1, len(kernel))
    dx = convolution.backward_data(dy, kernel, None, (), 1).reshape(x.shape)
    return dx, convolution.backward_kernel(dy, x.reshape(len(dy), -1), (), 1), _bias_gradient(dy, bias)


def conv(
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
) -> Array:
    """Cross-correlate C channels into K. kernel: (K, C/groups, ...window); bias: (K,)."""
    x = to_channels_last(x, channels_last)
    sweeps, groups = conv_geometry(x.shape, kernel.shape, stride, padding, dilation, groups)
    return from_channels_last(convolution.forward(x, kernel, bias, sweeps, groups, None, NO_RELU), channels_last)


def conv_geometry(
    x: ArrayShape, kernel: ArrayShape, stride: PerAxis, padding: Padding, dilation: PerAxis, groups: int
) -> ConvGeometry:
    groups = operator.index(groups)
    if x[-1] != kernel[1] * groups:
        raise _mismatch_error(x[-1], kernel[1] * groups, "channels")
    return geometry.sweeps(x[1:-1], kernel[2:], stride, padding, dilation), groups


def conv_backward(
    dout: Array,
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
) -> Gradients:
    """Return the gradients of `conv`: (dx, dkernel, dbias)."""
    dy = copying.contiguous(to_channels_last(dout, channels_last))
    x = to_channels_last(x, channels_last)
    sweeps, groups = conv_geometry(x.shape, kernel.shape, stride, padding, dilation, groups)
    dbias = _bias_gradient(dy, bias)  # first, while dy is in the cache
    dx = convolution.backward_data(dy, kernel, None, sweeps, groups)
    return from_channels_last(dx, channels_last), convolution.backward_kernel(dy, x, sweeps, groups), dbias


def conv_transpose(
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
) -> Array:
    """Apply the transpose of `conv` with the same kernel: K channels in, C out. bias: (C,).

    `padding` trims the result ("same": to size * stride), and `output_padding` extends its end.
    """
    x = to_channels_last(x, channels_last)
    sweeps, groups = _transposed_geometry(x.shape, kernel.shape, stride, padding, dilation, output_padding, groups)
    return from_channels_last(convolution.backward_data(x, kernel, bias, sweeps, groups), channels_last)


def _transposed_geometry(
    x: ArrayShape, kernel: ArrayShape, stride: PerAxis, padding: Padding, dilation: PerAxis, extra: PerAxis, groups: int
) -> ConvGeometry:
    if x[-1] != kernel[0]:
        raise _mismatch_error(x[-1], kernel[0], "channels")
    return geometry.transposed_sweeps(x[1:-1], kernel[2:], stride, padding, dilation, extra), operator.index(groups)


def conv_transpose_backward(
    dout: Array,
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
) -> Gradients:
    """Return the gradients of `conv_transpose`: (dx, dkernel, dbias)."""
    dy = copying.contiguous(to_channels_last(dout, channels_last))
    x = to_channels_last(x, channels_last)
    sweeps, groups = _transposed_geometry(x.shape, kernel.shape, stride, padding, dilation, output_padding, groups)
    dx = convolution.forward(dy, kernel, None, sweeps, groups, None, NO_RELU)
    return (
        from_channels_last(dx, channels_last),
        convolution.backward_kernel(x, dy, sweeps, groups),
        _bias_gradient(dy, bias),
    )


def _as_matrices(x: Array, axis: int) -> tuple[Array, tuple[int, ...]]:
    """Return (N, the other axes as one, `axis`), and the sizes of those other axes."""
    transposed = x.transpose(*(i for i in range(x.ndim) if i != axis), axis)
    return transposed.reshape(len(x), -1, x.shape[axis]), transposed.shape[1:-1]


def _from_matrices(matrices: Array, others: tuple[int, ...], axis: int) -> Array:
    order = list(range(len(others) + 1))
    order.insert(axis, len(order))
    return matrices.reshape(len(matrices), *others, -1).transpose(order)


def dot(a: Array, b: Array, *, axes: tuple[int, int] = (1, 1)) -> Array:
    """Contract one axis of each sample of `a` with one of `b`: (N, ...rest of a, ...rest of b), or (N, 1)."""
    left, left_rest = _as_matrices(a, axes[0])
    right, right_rest = _as_matrices(b, axes[1])
    return matmul(left, right, transpose_b=True).reshape(len(a), *(left_rest + right_rest or (1,)))


def dot_backward(dout: Array, a: Array, b: Array, *, axes: tuple[int, int] = (1, 1)) -> tuple[Array, Array]:
    """Return the gradients of `dot`: (da, db)."""
    left, left_rest = _as_matrices(a, axes[0])
    right, right_rest = _as_matrices(b, axes[1])
    dy = dout.reshape(len(a), left.shape[1], right.shape[1])
    dleft, dright = matmul(dy, right), matmul(dy.swapaxes(1, 2), left)
    return _from_matrices(dleft, left_rest, axes[0]), _from_matrices(dright, right_rest, axes[1])


def matmul(a: Array, b: Array, *, transpose_b: bool = False) -> Array:
    """Multiply the matrices on the last two axes. The earlier axes are alike in both."""
    return multiply_matrices(a, b.swapaxes(-1, -2) if transpose_b else b)


def matmul_backward(dout: Array, a: Array, b: Array, *, transpose_b: bool = False) -> tuple[Array, Array]:
    """Return the gradients of `matmul`: (da, db)."""
    db = matmul(dout.swapaxes(-1, -2), a) if transpose_b else matmul(a.swapaxes(-1, -2), dout)
    return sum_to(matmul(dout, b, transpose_b=not transpose_b), a.shape), sum_to(db, b.shape)
