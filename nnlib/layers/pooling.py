"""Pooling over one to three spatial axes. x: (N, C, ...spatial), or (N, ...spatial, C) with `channels_last`."""

import functools

from nnlib.common import geometry
from nnlib.common.arrays import Array, from_channels_last, namespace, spatial_axes, to_channels_last
from nnlib.common.geometry import Padding, PerAxis, Sweep
from nnlib.layers.arithmetic import divide, multiply
from nnlib.reference import pooling
from nnlib.reference.formulas import formula
from nnlib.reference.pointwise import NO_RELU
from nnlib.reference.sums import max_over, mean_over, sum_over

__all__ = [
    "avg_pool", "avg_pool_backward", "global_avg_pool", "global_avg_pool_backward", "global_max_pool",
    "global_max_pool_backward", "max_pool", "max_pool_backward",
]  # fmt: skip


def max_pool(
    x: Array,
    *,
    window: PerAxis,
    stride: PerAxis = 1,
    padding: Padding = 0,
    ceil: bool = False,
    channels_last: bool = False,
) -> Array:
    """Take each window's maximum; padding never wins. With `ceil` the output size rounds up."""
    x = to_channels_last(x, channels_last)
    sweeps = geometry.sweeps(x.shape[1:-1], window, stride, padding, ceil=ceil)
    return from_channels_last(pooling.maxima(x, sweeps, NO_RELU), channels_last)


def max_pool_backward(
    dout: Array,
    x: Array,
    y: Array,
    *,
    window: PerAxis,
    stride: PerAxis = 1,
    padding: Padding = 0,
    ceil: bool = False,
    channels_last: bool = False,
) -> Array:
    """Return dx, the gradient of `max_pool`. Of equal maxima, the first in row-major order takes the gradient."""
    dout, x, y = (to_channels_last(array, channels_last) for array in (dout, x, y))
    sweeps = geometry.sweeps(x.shape[1:-1], window, stride, padding, ceil=ceil)
    return from_channels_last(pooling.maxima_backward(dout, x, y, sweeps), channels_last)


@functools.lru_cache(1024)
def cell_counts(sweeps: tuple[Sweep, ...], count_padding: bool) -> pooling.Counts:
    """Return for each axis and window how many cells an average divides by."""

    def counts(sweep: Sweep) -> tuple[int, ...]:
        low, high = (-sweep.before, sweep.size + sweep.after) if count_padding else (0, sweep.size)
        starts = range(-sweep.before, sweep.count * sweep.stride - sweep.before, sweep.stride)
        return tuple(min(start + sweep.window, high) - max(start, low) for start in starts)

    return tuple(map(counts, sweeps))


def avg_pool(
    x: Array,
    *,
    window: PerAxis,
    stride: PerAxis = 1,
    padding: Padding = 0,
    ceil: bool = False,
    count_padding: bool = False,
    channels_last: bool = False,
) -> Array:
    """Average each window. Padding is in the divisor only with `count_padding`; overhang from `ceil` never is."""
    x = to_channels_last(x, channels_last)
    sweeps = geometry.sweeps(x.shape[1:-1], window, stride, padding, ceil=ceil)
    return from_channels_last(pooling.sums(x, sweeps, cell_counts(sweeps, count_padding)), channels_last)


def avg_pool_backward(
    dout: Array,
    x: Array,
    *,
    window: PerAxis,
    stride: PerAxis = 1,
    padding: Padding = 0,
    ceil: bool = False,
    count_padding: bool = False,
    channels_last: bool = False,
) -> Array:
    """Return dx, the gradient of `avg_pool`. Only the shape of `x` is read."""
    dy, x = to_channels_last(dout, channels_last), to_channels_last(x, channels_last)
    sweeps = geometry.sweeps(x.shape[1:-1], window, stride, padding, ceil=ceil)
    return from_channels_last(pooling.sums_backward(dy, sweeps, cell_counts(sweeps, count_padding)), channels_last)


def global_max_pool(
    x: Array, *, keepdims: bool = False, share_ties: bool = False, channels_last: bool = False
) -> Array:
    """Take each channel's maximum: (N, C), or with `keepdims` spatial axes of size 1.

    `share_ties` bears only on the gradient.
    """
    axes = spatial_axes(x.ndim, channels_last)
    y = max_over(x, axes)
    return y if keepdims else y.squeeze(axes)


@formula
def _is_equal(a: Array, b: Array) -> Array:
    return (a == b).astype(a.dtype)


def global_max_pool_backward(dout: Array, x: Array, *, share_ties: bool = False, channels_last: bool = False) -> Array:
    """Return dx, the gradient of `global_max_pool`.

    Equal maxima split the gradient with `share_ties`; otherwise the first takes it.
    """
    x = to_channels_last(x, channels_last)
    cells = x.reshape(len(x), -1, x.shape[-1])
    wins = _is_equal(cells, max_over(cells, (1,)))
    if not share_ties:
        wins = wins * (wins.cumsum(axis=1) == 1)
    dy = dout.reshape(len(x), 1, -1)
    dx = multiply(wins, divide(dy, sum_over(wins, (1,))) if share_ties else dy).astype(dout.dtype, copy=False)
    return from_channels_last(dx.reshape(x.shape), channels_last)


def global_avg_pool(x: Array, *, keepdims: bool = False, channels_last: bool = False) -> Array:
    """Average each channel: (N, C), or with `keepdims` spatial axes of size 1."""
    axes = spatial_axes(x.ndim, channels_last)
    y = mean_over(x, axes)
    return y if keepdims else y.squeeze(axes)


def global_avg_pool_backward(dout: Array, x: Array, *, channels_last: bool = False) -> Array:
    """Return dx, the gradient of `global_avg_pool`. Only the shape of `x` is read."""
    axes = spatial_axes(x.ndim, channels_last)
    dy = dout.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    return namespace(x).broadcast_to(dy / (x.size // dy.size), x.shape)
