"""Window maxima and sums, with their gradients."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnlib.common.arrays import Array, namespace
from nnlib.common.dispatch import implements
from nnlib.common.geometry import Sweep
from nnlib.engines.gpu.capture import keep_alive
from nnlib.engines.gpu.launch import launch
from nnlib.engines.gpu.tuned.shapes import describe_windows, empty
from nnlib.reference import pooling as reference
from nnlib.reference.pointwise import ReluParams
from nnlib.reference.pooling import Counts


@implements(reference.maxima, "gpu")
def maxima(x: Array, sweeps: Sequence[Sweep], activation: ReluParams) -> Any:
    w = describe_windows(sweeps)
    if not w.fit_input(x):
        return NotImplemented
    y = empty(x, (len(x), *w.counts, x.shape[-1]))
    launch("window_maxima", y.size, y.shape[-1], x, y, w.struct, -math.inf, activation)
    return y


@implements(reference.maxima_backward, "gpu")
def maxima_backward(dy: Array, x: Array, y: Array, sweeps: Sequence[Sweep]) -> Any:
    w = describe_windows(sweeps)
    if not w.fit_input(x) or not dy.shape == y.shape == (len(x), *w.counts, x.shape[-1]):
        return NotImplemented
    winners, dx = empty(y, y.shape, "int32"), empty(x, x.shape)
    launch("window_winners", y.size, y.shape[-1], x, y, winners, w.struct)
    launch("window_maxima_backward", x.size, x.shape[-1], dy, winners, dx, w.struct)
    return dx


@functools.lru_cache(64)
def _upload_divisors(xp: Any, device: int, dtype: Any, counts: Counts, exponent: int) -> Array:
    powers = functools.reduce(np.multiply.outer, (np.array(c, float) for c in counts)) ** exponent
    return xp.asarray(powers.astype(dtype), blocking=True)  # so that any stream may read it


def _divisor_powers(like: Any, counts: Counts, exponent: int) -> Array | None:
    """Return a power of each window's divisor."""
    if not counts:
        return None
    return keep_alive(_upload_divisors(namespace(like), like.device.id, like.dtype, counts, exponent))


@implements(reference.sums, "gpu")
def sums(x: Array, sweeps: Sequence[Sweep], counts: Counts = ()) -> Any:
    w = describe_windows(sweeps)
    if not w.fit_input(x):
        return NotImplemented
    y = empty(x, (len(x), *w.counts, x.shape[-1]))
    launch("window_sums", y.size, y.shape[-1], x, _divisor_powers(x, counts, 1), y, w.struct, w.positions)
    return y


@implements(reference.sums_backward, "gpu")
def sums_backward(dy: Array, sweeps: Sequence[Sweep], counts: Counts = ()) -> Any:
    w = describe_windows(sweeps)
    if not w.fit_output(dy):
        return NotImplemented
    dx = empty(dy, (len(dy), *w.sizes, dy.shape[-1]))
    shares = _divisor_powers(dy, counts, -1)
    launch("window_sums_backward", dx.size, dx.shape[-1], dy, shares, dx, w.struct, w.positions)
    return dx
