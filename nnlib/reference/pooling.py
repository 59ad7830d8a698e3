"""Window maxima and sums on (N, ...spatial, C) arrays, with their gradients."""

import functools
import math
from collections.abc import Sequence

from nnlib.arrays import Array, namespace
from nnlib.geometry import Sweep
from nnlib.reference.windows import canvas, interior, padded, taps


def maxima(x: Array, sweeps: Sequence[Sweep]) -> Array:
    return functools.reduce(namespace(x).maximum, taps(padded(x, sweeps, -math.inf), sweeps))


def maxima_backward(dy: Array, x: Array, y: Array, sweeps: Sequence[Sweep]) -> Array:
    xp = namespace(x)
    dx = canvas(dy, sweeps, x.shape[-1])
    unclaimed = xp.ones(y.shape, bool)
    for seen, dseen in zip(taps(padded(x, sweeps, -math.inf), sweeps), taps(dx, sweeps), strict=True):
        wins = unclaimed & (seen == y)
        dseen += xp.where(wins, dy, 0)
        unclaimed ^= wins
    return interior(dx, sweeps)


def sums(x: Array, sweeps: Sequence[Sweep]) -> Array:
    return functools.reduce(namespace(x).add, taps(padded(x, sweeps), sweeps))


def sums_backward(dy: Array, sweeps: Sequence[Sweep]) -> Array:
    dx = canvas(dy, sweeps, dy.shape[-1])
    for dseen in taps(dx, sweeps):
        dseen += dy
    return interior(dx, sweeps)
