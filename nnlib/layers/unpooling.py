"""Remembering where maxima were, and putting values back there.

A position counts the cells of one channel of one sample in row-major order, from 0, and is held as a float.
"""

import math

from nnlib.common import geometry
from nnlib.common.arrays import Array, checked_indices, from_channels_last, namespace, to_channels_last
from nnlib.common.geometry import Padding, PerAxis
from nnlib.reference import pooling
from nnlib.reference.pointwise import UNCHANGED
from nnlib.reference.windows import padded, taps

__all__ = ["max_pool_positions", "unpool", "unpool_backward"]

_MOST_CELLS = 2**24


def max_pool_positions(
    x: Array,
    *,
    window: PerAxis,
    stride: PerAxis = 1,
    padding: Padding = 0,
    ceil: bool = False,
    channels_last: bool = False,
) -> Array:
    """Return the position of each result of `max_pool`: of equal maxima the first. A NaN in a window gives NaN."""
    xp, x = namespace(x), to_channels_last(x, channels_last)
    sweeps, cells = geometry.sweeps(x.shape[1:-1], window, stride, padding, ceil=ceil), math.prod(x.shape[1:-1])
    if cells > _MOST_CELLS:
        raise ValueError(f"a channel has {cells} cells, and float32 counts only to {_MOST_CELLS}")
    places = padded(xp.arange(cells, dtype=x.dtype).reshape(1, *x.shape[1:-1], 1), sweeps, -1)
    y = pooling.maxima(x, sweeps, UNCHANGED)
    found = xp.full(y.shape, math.nan, x.dtype)
    for seen, place in reversed(list(zip(taps(padded(x, sweeps), sweeps), taps(places, sweeps), strict=True))):
        found = xp.where((seen == y) & (place >= 0), place, found)
    return from_channels_last(found, channels_last)


def _targets(positions: Array, cells: int) -> Array:
    """Return the place in the flat result that each cell of the flat input names."""
    xp, planes = namespace(positions), positions.reshape(len(positions) * positions.shape[1], -1)
    planes = checked_indices("a position", xp.where(xp.isnan(planes), 0, planes), cells)
    return (planes + xp.arange(len(planes))[:, None] * cells).ravel()


def _moves(positions: Array, cells: int) -> tuple[Array, Array]:
    """Return which cells of the flat input arrive, and where in the flat result."""
    xp, targets = namespace(positions), _targets(positions, cells)
    # Assigning twice to one cell leaves either value on a GPU, so sort, and keep the last of each run.
    order = xp.argsort(targets, kind="stable")
    targets = targets[order]
    is_last = xp.concatenate([targets[1:] != targets[:-1], xp.ones(1, "bool")])
    return order[is_last], targets[is_last]


def unpool(x: Array, positions: Array, *, size: PerAxis) -> Array:
    """Put each cell of x: (N, C, ...spatial) at its position among zeros of `size`.

    Of several cells with one position, the last stays. A position that is NaN makes its whole channel NaN.
    """
    if x.shape != positions.shape:
        raise ValueError(f"the values have shape {x.shape}, but their positions {positions.shape}")
    xp, sizes = namespace(x), geometry.positive("size", size, x.ndim - 2)
    sources, targets = _moves(positions, math.prod(sizes))
    y = xp.zeros(math.prod((*x.shape[:2], *sizes)), x.dtype)
    y[targets] = x.ravel()[sources]
    spoiled = xp.isnan(positions).any(axis=tuple(range(2, x.ndim)), keepdims=True)
    return xp.where(spoiled, math.nan, y.reshape(*x.shape[:2], *sizes))


def unpool_backward(dout: Array, positions: Array, *, to_all: bool = False) -> Array:
    """Return dx. Of several cells with one position, the one that stayed gets its gradient, or with `to_all` each."""
    cells = math.prod(dout.shape[2:])
    if to_all:
        return dout.ravel()[_targets(positions, cells)].reshape(positions.shape)
    sources, targets = _moves(positions, cells)
    dx = namespace(dout).zeros(positions.size, dout.dtype)
    dx[sources] = dout.ravel()[targets]
    return dx.reshape(positions.shape)
