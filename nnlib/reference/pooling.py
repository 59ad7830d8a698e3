"""Window maxima and sums on (N, ...spatial, C) arrays, with their gradients."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from nnlib.common.arrays import Array, namespace
from nnlib.common.dispatch import tunable
from nnlib.common.dtypes import is_integer
from nnlib.common.geometry import Sweep
from nnlib.reference.pointwise import Rectifier, finished
from nnlib.reference.windows import canvas, interior, padded, taps

Counts = tuple[tuple[int, ...], ...]
"""For each axis and position, a factor of the window's divisor. Empty for a plain sum."""


@tunable
def maxima(x: Array, sweeps: Sequence[Sweep], rectifier: Rectifier) -> Array:
    lowest = np.iinfo(x.dtype).min if is_integer(x) else -math.inf
    return finished(functools.reduce(namespace(x).maximum, taps(padded(x, sweeps, lowest), sweeps)), None, rectifier)


@tunable
def maxima_backward(dy: Array, x: Array, y: Array, sweeps: Sequence[Sweep]) -> Array:
    xp = namespace(x)
    dx = canvas(dy, sweeps, x.shape[-1])
    unclaimed = xp.ones(y.shape, bool)
    for seen, dseen in zip(taps(padded(x, sweeps, -math.inf), sweeps), taps(dx, sweeps), strict=True):
        wins = unclaimed & (seen == y)
        dseen += xp.where(wins, dy, 0)
        unclaimed ^= wins
    return interior(dx, sweeps)


def _divided(y: Array, counts: Counts) -> Array:
    xp = namespace(y)
    return y / functools.reduce(lambda a, b: a[..., None] * b, (xp.asarray(c, y.dtype) for c in counts))[..., None]


@tunable
def sums(x: Array, sweeps: Sequence[Sweep], counts: Counts = ()) -> Array:
    y = functools.reduce(namespace(x).add, taps(padded(x, sweeps), sweeps))
    return _divided(y, counts) if counts else y


@tunable
def sums_backward(dy: Array, sweeps: Sequence[Sweep], counts: Counts = ()) -> Array:
    dy = _divided(dy, counts) if counts else dy
    dx = canvas(dy, sweeps, dy.shape[-1])
    for dseen in taps(dx, sweeps):
        dseen += dy
    return interior(dx, sweeps)
