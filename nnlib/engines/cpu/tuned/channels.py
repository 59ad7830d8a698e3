"""Sums and arithmetic by channel. The sums are in float64, which leaves room to subtract a mean afterwards."""

from typing import Any

import numpy as np

from nnlib.common.arrays import Array, fits
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.limits import WIDEST
from nnlib.engines.cpu.tuned.copying import contiguous, optional
from nnlib.engines.cpu.tuned.tasks import parts, split
from nnlib.reference import channels as reference

_LEAST_ROWS, _BLOCK_VALUES, _MOST_BLOCKS = 64, 2**15, 32


def _sums(x: Array, samples: int, other: Array | None = None) -> Array:
    """Return each sample's sums of x and of x * other: (samples, 2, channels)."""
    channels = x.shape[-1]
    rows, room = x.size // (samples * channels), parts(channels, WIDEST) * WIDEST
    per_task = max(_LEAST_ROWS, _BLOCK_VALUES // channels, parts(rows, _MOST_BLOCKS))
    blocks = parts(rows, per_task)
    partial = np.zeros((samples, blocks, 2, room))
    run("channel_sums", samples * blocks, x, other, partial, room, rows, channels, blocks, per_task)
    return partial.sum(axis=1)[..., :channels]


@implements(reference.sums, "cpu")
def sums(x: Array) -> Array:
    return _sums(contiguous(x), 1)[0, 0].astype("float32")


@implements(reference.sample_means, "cpu")
def sample_means(x: Array) -> Array:
    return (_sums(contiguous(x), len(x))[:, 0] / (x[0].size // x.shape[-1])).astype("float32")


@implements(reference.moments, "cpu")
def moments(x: Array) -> tuple[Array, Array]:
    x = contiguous(x)
    mean, squares = _sums(x, 1, x)[0] / (x.size // x.shape[-1])
    return mean.astype("float32"), np.maximum(squares - mean * mean, 0).astype("float32")


def _are_vectors(x: Array, *vectors: Array | None) -> bool:
    return all(fits(vector, x.shape[-1:]) for vector in vectors)


@implements(reference.sums_and_products, "cpu")
def sums_and_products(dy: Array, x: Array, center: Array) -> Any:
    if dy.shape != x.shape or not _are_vectors(x, center):
        return NotImplemented
    sums, products = _sums(contiguous(dy), 1, contiguous(x))[0]
    return sums.astype("float32"), (products - sums * center).astype("float32")


@implements(reference.affine, "cpu")
def affine(
    x: Array,
    center: Array | None,
    gain: Array,
    shift: Array | None,
    other: Array | None = None,
    other_gain: Array | None = None,
) -> Any:
    if not _are_vectors(x, center, gain, shift, other_gain) or not fits(other, x.shape):
        return NotImplemented
    y, channels = memory.empty(x.shape), x.shape[-1]
    tasks, per_task = split(x.size // channels, channels)
    arrays = map(optional, (x, center, gain, shift, other, other_gain))
    run("channel_affine", tasks, *arrays, y, x.size // channels, channels, per_task)
    return y
