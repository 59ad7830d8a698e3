"""Enlarging by whole factors. x: (N, C, ...spatial), or (N, ...spatial, C) with `channels_last`."""

from nnlib.common import geometry
from nnlib.common.arrays import Array, from_channels_last, to_channels_last
from nnlib.common.geometry import PerAxis
from nnlib.reference import pooling, upsampling

__all__ = ["upsample", "upsample_backward", "upsample_linear", "upsample_linear_backward"]


def _factors(x: Array, factor: PerAxis) -> tuple[int, ...]:
    return geometry.positive_per_axis("factor", factor, x.ndim - 2)


def upsample(x: Array, *, factor: PerAxis, channels_last: bool = False) -> Array:
    """Repeat each cell `factor` times along each spatial axis."""
    x = to_channels_last(x, channels_last)
    factors = _factors(x, factor)
    sizes = tuple(size * times for size, times in zip(x.shape[1:-1], factors, strict=True))
    return from_channels_last(pooling.sums_backward(x, geometry.sweeps(sizes, factors, factors, 0)), channels_last)


def upsample_backward(dout: Array, *, factor: PerAxis, channels_last: bool = False) -> Array:
    """Return dx, the gradient of `upsample`, by sum pooling."""
    dy = to_channels_last(dout, channels_last)
    return from_channels_last(pooling.sums(dy, geometry.sweeps(dy.shape[1:-1], factor, factor, 0)), channels_last)


def upsample_linear(x: Array, *, factor: PerAxis, half_pixel: bool = True, channels_last: bool = False) -> Array:
    """Interpolate linearly along each spatial axis, repeating the edge cells.

    Output cell i lies at (i + 0.5) / factor - 0.5, or without `half_pixel` at i / factor.
    """
    y = upsampling.linear(to_channels_last(x, channels_last), _factors(x, factor), half_pixel)
    return from_channels_last(y, channels_last)


def upsample_linear_backward(
    dout: Array, *, factor: PerAxis, half_pixel: bool = True, channels_last: bool = False
) -> Array:
    """Return dx, the gradient of `upsample_linear`."""
    dx = upsampling.linear_backward(to_channels_last(dout, channels_last), _factors(dout, factor), half_pixel)
    return from_channels_last(dx, channels_last)
