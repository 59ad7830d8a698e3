"""Max pooling's argmax, and unpooling, which puts values back at those positions.

A position counts the cells of one channel of one sample in row-major order, from 0, and is held as a float.
"""

import math

from nnlib.common import geometry
from nnlib.common.arrays import Array, from_channels_last, namespace, to_channels_last, to_indices
from nnlib.common.geometry import Padding, PerAxis
from nnlib.reference import pooling
from nnlib.reference.pointwise import NO_RELU
from nnlib.reference.windows import pad_input, window_views

__all__ = ["max_pool_positions", "unpool", "unpool_backward"]

_MAX_CELLS = 2**24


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
    xp = namespace(x)
    x = to_channels_last(x, channels_last)
    sweeps = geometry.sweeps(x.shape[1:-1], window, stride, padding, ceil=ceil)
    cells = math.prod(x.shape[1:-1])
    if cells > _MAX_CELLS:
        raise ValueError(f"a channel has {cells} cells, and float32 counts only to {_MAX_CELLS}")
    cell_numbers = pad_input(xp.arange(cells, dtype=x.dtype).reshape(1, *x.shape[1:-1], 1), sweeps, -1)
    y = pooling.maxima(x, sweeps, NO_RELU)
    positions = xp.full(y.shape, math.nan, x.dtype)
    views = list(zip(window_views(pad_input(x, sweeps), sweeps), window_views(cell_numbers, sweeps), strict=True))
    for view, cell_number in reversed(views):  # so that the first maximum is written last
        positions = xp.where((view == y) & (cell_number >= 0), cell_number, positions)
    return from_channels_last(positions, channels_last)


def _flat_targets(positions: Array, cells: int) -> Array:
    """Return the place in the flat result that each cell of the flat input names."""
    xp = namespace(positions)
    planes = positions.reshape(len(positions) * positions.shape[1], -1)
    planes = to_indices("a position", xp.where(xp.isnan(planes), 0, planes), cells)
    return (planes + xp.arange(len(planes))[:, None] * cells).ravel()


def _last_writers(positions: Array, cells: int) -> tuple[Array, Array]:
    """Return which cells of the flat input arrive, and where in the flat result."""
    xp = namespace(positions)
    targets = _flat_targets(positions, cells)
    # Assigning twice to one cell leaves either value on a GPU, so sort, and keep the last of each run.
    order = xp.argsort(targets, kind="stable")
    targets = targets[order]
    is_last = xp.concatenate([targets[1:] != targets[:-1], xp.ones(1, "bool")])
    return order[is_last], targets[is_last]


def unpool(x: Array, positions: Array, *, size: PerAxis, to_all: bool = False) -> Array:
    """Put each cell of x: (N, C, ...spatial) at its position among zeros of `size`.

    Of several cells with one position, the last stays. A position that is NaN makes its whole channel NaN.
    `to_all` bears only on the gradient.
    """
    if x.shape != positions.shape:
        raise ValueError(f"the values have shape {x.shape}, but their positions {positions.shape}")
    xp = namespace(x)
    sizes = geometry.positive_per_axis("size", size, x.ndim - 2)
    sources, targets = _last_writers(positions, math.prod(sizes))
    y = xp.zeros(math.prod((*x.shape[:2], *sizes)), x.dtype)
    y[targets] = x.ravel()[sources]
    has_nan = xp.isnan(positions).any(axis=tuple(range(2, x.ndim)), keepdims=True)
    return xp.where(has_nan, math.nan, y.reshape(*x.shape[:2], *sizes))


def unpool_backward(dout: Array, positions: Array, *, to_all: bool = False) -> Array:
    """Return dx, the gradient of `unpool`.

    Of several cells with one position, the one that stayed gets its gradient, or with `to_all` each.
    """
    cells = math.prod(dout.shape[2:])
    if to_all:
        return dout.ravel()[_flat_targets(positions, cells)].reshape(positions.shape)
    sources, targets = _last_writers(positions, cells)
    dx = namespace(dout).zeros(positions.size, dout.dtype)
    dx[sources] = dout.ravel()[targets]
    return dx.reshape(positions.shape)
