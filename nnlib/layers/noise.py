"""Layers that are random in training and the identity otherwise.

Each returns its result and the factor that it applied to `x`, which is None where that is 1. Along `shared_axes`
one draw serves all cells. Without `rng` the draws are not repeatable.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nnlib.common.arrays import Array, Generator
from nnlib.layers.activations import SELU_ALPHA, SELU_SCALE
from nnlib.layers.arithmetic import multiply
from nnlib.reference.sampling import normal, uniform

__all__ = ["alpha_dropout", "dropout", "dropout_backward", "gaussian_dropout", "gaussian_noise", "uniform_noise"]

Noisy = tuple[Array, Array | None]

draws = 0
"""Rises with every draw, which tells an engine whether a script is random."""


def get_generator(rng: Generator | None) -> Generator:
    global draws
    draws += 1
    return np.random.default_rng(rng)


def _draw_keep_mask(x: Array, rate: float, shared_axes: Sequence[int], rng: Generator | None) -> Array:
    shared = normalize_axis_tuple(tuple(shared_axes), x.ndim, "shared_axes")
    shape = [1 if axis in shared else size for axis, size in enumerate(x.shape)]
    return (uniform(x, shape, get_generator(rng)) >= rate).astype(x.dtype)


def _draw_normal(x: Array, rng: Generator | None) -> Array:
    return normal(x, get_generator(rng)).astype(x.dtype, copy=False)


def dropout(
    x: Array, *, rate: float, shared_axes: Sequence[int] = (), training: bool = False, rng: Generator | None = None
) -> Noisy:
    """Zero a share `rate` of the cells, and divide the others by 1 - rate."""
    if not training:
        return x, None
    mask = _draw_keep_mask(x, rate, shared_axes, rng) / (1 - rate)
    return multiply(x, mask), mask


def alpha_dropout(
    x: Array, *, rate: float, shared_axes: Sequence[int] = (), training: bool = False, rng: Generator | None = None
) -> Noisy:
    """Set a share `rate` of the cells to the lower limit of `selu`, and restore zero mean and unit variance."""
    if not training:
        return x, None
    limit = -SELU_ALPHA * SELU_SCALE
    gain = 1 / math.sqrt((1 - rate) * (1 + rate * limit**2))
    kept = _draw_keep_mask(x, rate, shared_axes, rng)
    return gain * (x * kept + limit * (1 - kept - rate)), gain * kept


def gaussian_dropout(x: Array, *, rate: float, training: bool = False, rng: Generator | None = None) -> Noisy:
    """Multiply by normal noise of mean 1 and variance rate / (1 - rate)."""
    if not training:
        return x, None
    mask = 1 + math.sqrt(rate / (1 - rate)) * _draw_normal(x, rng)
    return x * mask, mask


def gaussian_noise(x: Array, *, deviation: float, training: bool = False, rng: Generator | None = None) -> Noisy:
    """Add normal noise of mean 0."""
    return (x + deviation * _draw_normal(x, rng) if training else x), None


def uniform_noise(x: Array, *, width: float, training: bool = False, rng: Generator | None = None) -> Noisy:
    """Add noise that is uniform from 0 to `width`."""
    return (x + width * uniform(x, x.shape, get_generator(rng)) if training else x), None


def dropout_backward(dout: Array, mask: Array | None) -> Array:
    """Return dx, the gradient of any of the dropout and noise layers, from the mask that it returned."""
    return dout if mask is None else multiply(dout, mask)
