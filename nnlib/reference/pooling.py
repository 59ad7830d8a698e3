"""Window maxima and sums on (N, ...spatial, C) arrays, with their gradients."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from nnlib.common.arrays import Array, namespace
from nnlib.common.dispatch import tunable
from nnlib.common.dtypes import is_integer
from nnlib.common.geometry import Sweep
from nnlib.reference.pointwise import ReluParams, apply_epilogue
from nnlib.reference.windows import crop_padding, pad_input, padded_buffer, window_views

Counts = tuple[tuple[int, ...], ...]
"""For each axis and position, a factor of the window's divisor. Empty for a plain sum."""


@tunable
def maxima(x: Array, sweeps: Sequence[Sweep], activation: ReluParams) -> Array:
    lowest = np.iinfo(x.dtype).min if is_integer(x) else -math.inf
    y = functools.reduce(namespace(x).maximum, window_views(pad_input(x, sweeps, lowest), sweeps))
    return apply_epilogue(y, None, activation)


@tunable
def maxima_backward(dy: Array, x: Array, y: Array, sweeps: Sequence[Sweep]) -> Array:
    """Return dx. Of equal maxima in a window, the first takes the gradient."""
    xp = namespace(x)
    dx = padded_buffer(dy, sweeps, x.shape[-1])
    unclaimed = xp.ones(y.shape, bool)
    padded = pad_input(x, sweeps, -math.inf)
    for view, dview in zip(window_views(padded, sweeps), window_views(dx, sweeps), strict=True):
        wins = unclaimed & (view == y)
        dview += xp.where(wins, dy, 0)
        unclaimed ^= wins
    return crop_padding(dx, sweeps)


def _divide_by_counts(y: Array, counts: Counts) -> Array:
    xp = namespace(y)
    factors = [xp.asarray(axis_counts, y.dtype) for axis_counts in counts]
    divisors = functools.reduce(lambda a, b: a[..., None] * b, factors)  # their outer product
    return y / divisors[..., None]


@tunable
def sums(x: Array, sweeps: Sequence[Sweep], counts: Counts = ()) -> Array:
    """Sum each window, and divide by `counts` for an average."""
    y = functools.reduce(namespace(x).add, window_views(pad_input(x, sweeps), sweeps))
    return _divide_by_counts(y, counts) if counts else y


@tunable
def sums_backward(dy: Array, sweeps: Sequence[Sweep], counts: Counts = ()) -> Array:
    dy = _divide_by_counts(dy, counts) if counts else dy
    dx = padded_buffer(dy, sweeps, dy.shape[-1])
    for dview in window_views(dx, sweeps):
        dview += dy
    return crop_padding(dx, sweeps)
