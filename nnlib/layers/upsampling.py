"""Enlarging by whole factors. x: (N, C, ...spatial), or (N, ...spatial, C) with `channels_last`."""

from collections.abc import Iterator

from nnlib import geometry
from nnlib.arrays import Array, from_channels_last, namespace, to_channels_last
from nnlib.geometry import PerAxis
from nnlib.reference import pooling


def _factors(x: Array, factor: PerAxis) -> Iterator[tuple[int, int]]:
    return enumerate(geometry.positive("factor", factor, x.ndim - 2), start=1)


def upsample(x: Array, *, factor: PerAxis, channels_last: bool = False) -> Array:
    """Repeat each cell `factor` times along each spatial axis."""
    y = to_channels_last(x, channels_last)
    for axis, times in _factors(x, factor):
        y = y.repeat(times, axis=axis)
    return from_channels_last(y, channels_last)


def upsample_backward(dout: Array, *, factor: PerAxis, channels_last: bool = False) -> Array:
    """Return dx, which is sum pooling."""
    dy = to_channels_last(dout, channels_last)
    return from_channels_last(pooling.sums(dy, geometry.sweeps(dy.shape[1:-1], factor, factor, 0)), channels_last)


def _neighbour_weights(like: Array, times: int, half_pixel: bool) -> list[Array]:
    """Weigh the previous, own and next cell for each of the `times` cells that one becomes: 3 of (times, 1, ...)."""
    xp = namespace(like)
    steps = xp.arange(times, dtype=like.dtype).reshape(times, *(1,) * (like.ndim - 1))
    offsets = (steps + 0.5) / times - 0.5 if half_pixel else steps / times
    return [xp.maximum(-offsets, 0), 1 - abs(offsets), xp.maximum(offsets, 0)]


def upsample_linear(x: Array, *, factor: PerAxis, half_pixel: bool = True, channels_last: bool = False) -> Array:
    """Interpolate linearly along each spatial axis, repeating the edge cells.

    Output cell i lies at (i + 0.5) / factor - 0.5, or without `half_pixel` at i / factor.
    """
    xp = namespace(x)
    y = to_channels_last(x, channels_last)
    for axis, times in _factors(x, factor):
        rows = y.swapaxes(0, axis)[:, None]
        edged = xp.concatenate([rows[:1], rows, rows[-1:]])
        previous, own, following = _neighbour_weights(x, times, half_pixel)
        mixed = previous * edged[:-2] + own * rows + following * edged[2:]
        y = mixed.reshape(-1, *mixed.shape[2:]).swapaxes(0, axis)
    return from_channels_last(y, channels_last)


def upsample_linear_backward(
    dout: Array, *, factor: PerAxis, half_pixel: bool = True, channels_last: bool = False
) -> Array:
    """Return dx."""
    dx = to_channels_last(dout, channels_last)
    for axis, times in _factors(dout, factor):
        rows = dx.swapaxes(0, axis)
        mixed = rows.reshape(-1, times, *rows.shape[1:])
        previous, own, following = ((w * mixed).sum(axis=1) for w in _neighbour_weights(dout, times, half_pixel))
        own[:-1] += previous[1:]
        own[0] += previous[0]
        own[1:] += following[:-1]
        own[-1] += following[-1]
        dx = own.swapaxes(0, axis)
    return from_channels_last(dx, channels_last)
