"""What `predict` calls in place of several layers. Gradients are taken through the layers themselves."""

from nnlib.common import geometry
from nnlib.common.arrays import Array, align_axes, from_channels_last, namespace, to_channels_last
from nnlib.common.geometry import Padding, PerAxis
from nnlib.layers.activations import relu_params
from nnlib.layers.arithmetic import multiply
from nnlib.layers.linear import conv_geometry, dense, dense_with_epilogue
from nnlib.layers.normalization import stored_statistics
from nnlib.reference import convolution, pointwise, pooling
from nnlib.reference.pointwise import NO_RELU

__all__ = ["fold_batch_norm", "fold_scale", "fused_conv", "fused_dense", "relu_max_pool"]


def fold_scale(
    kernel: Array,
    factor: Array | None = None,
    shift: Array | None = None,
    bias: Array | None = None,
    *,
    transposed: bool = False,
    groups: int = 1,
) -> tuple[Array, Array | None]:
    """Return the kernel and bias of a layer that also multiplies its result by `factor` and adds `shift`.

    Vectors: (K,). `transposed` and `groups` describe a kernel of `conv_transpose`.
    """
    if factor is not None:
        by_output = factor.reshape(groups, -1).repeat(len(kernel) // groups, axis=0) if transposed else factor
        kernel = multiply(kernel, align_axes(by_output, kernel, 0))
        bias = None if bias is None else bias * factor
    if bias is None:
        return kernel, shift
    return kernel, bias if shift is None else bias + shift


def fold_batch_norm(
    kernel: Array,
    moving_mean: Array,
    moving_variance: Array,
    gamma: Array | None = None,
    beta: Array | None = None,
    count: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 0.001,
    transposed: bool = False,
    groups: int = 1,
) -> tuple[Array, Array | None]:
    """Return the kernel and bias of a layer that also applies `batch_norm` in inference. See `fold_scale`."""
    mean, variance = stored_statistics(moving_mean, moving_variance, count)
    gain = (1 if gamma is None else gamma) / namespace(kernel).sqrt(variance + epsilon)
    return fold_scale(kernel, gain, beta, -mean if bias is None else bias - mean, transposed=transposed, groups=groups)


def fused_conv(
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    relu: bool = False,
    slope: float = 0.0,
    ceiling: float | None = None,
    channels_last: bool = False,
) -> Array:
    """Apply `conv`, add `residual`, which has as many axes, and with `relu` apply that with `slope` and `ceiling`."""
    x = to_channels_last(x, channels_last)
    activation = relu_params(slope, ceiling) if relu else NO_RELU
    residual = None if residual is None else to_channels_last(residual, channels_last)
    sweeps, groups = conv_geometry(x.shape, kernel.shape, stride, padding, dilation, groups)
    return from_channels_last(convolution.forward(x, kernel, bias, sweeps, groups, residual, activation), channels_last)


def fused_dense(
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    axis: int = -1,
    relu: bool = False,
    slope: float = 0.0,
    ceiling: float | None = None,
) -> Array:
    """Apply `dense`, add `residual`, and with `relu` apply that with `slope` and `ceiling`."""
    activation = relu_params(slope, ceiling) if relu else NO_RELU
    if residual is not None and residual.shape != (*x.shape[:axis], len(kernel)):
        return pointwise.add_relu(dense(x, kernel, bias, axis=axis), residual, activation)
    return dense_with_epilogue(x, kernel, bias, axis, residual, activation)


def relu_max_pool(
    x: Array,
    *,
    window: PerAxis,
    stride: PerAxis = 1,
    padding: Padding = 0,
    ceil: bool = False,
    slope: float = 0.0,
    ceiling: float | None = None,
    channels_last: bool = False,
) -> Array:
    """Apply `max_pool` and then `relu`. Unless `slope` is negative, the other order gives the same."""
    x = to_channels_last(x, channels_last)
    sweeps = geometry.sweeps(x.shape[1:-1], window, stride, padding, ceil=ceil)
    return from_channels_last(pooling.maxima(x, sweeps, relu_params(slope, ceiling)), channels_last)
