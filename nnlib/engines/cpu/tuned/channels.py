"""Sums and arithmetic by channel. The sums are in float64, which leaves room to subtract a mean afterwards."""

from typing import Any

import numpy as np

from nnlib.common.arrays import Array, matches_shape
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.limits import MAX_VECTOR_WIDTH
from nnlib.engines.cpu.tuned.copying import contiguous, contiguous_or_none
from nnlib.engines.cpu.tuned.tasks import ceil_div, split_into_tasks
from nnlib.reference import channels as reference

_MIN_ROWS, _BLOCK_VALUES, _MAX_BLOCKS = 64, 2**15, 32


def _sums(x: Array, samples: int, other: Array | None = None) -> Array:
    """Return each sample's sums of x and of x * other: (samples, 2, channels)."""
    channels = x.shape[-1]
    rows = x.size // (samples * channels)
    padded_channels = ceil_div(channels, MAX_VECTOR_WIDTH) * MAX_VECTOR_WIDTH
    per_task = max(_MIN_ROWS, _BLOCK_VALUES // channels, ceil_div(rows, _MAX_BLOCKS))
    blocks = ceil_div(rows, per_task)
    partial = np.zeros((samples, blocks, 2, padded_channels))
    run("channel_sums", samples * blocks, x, other, partial, padded_channels, rows, channels, blocks, per_task)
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
    return all(matches_shape(vector, x.shape[-1:]) for vector in vectors)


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
    if not _are_vectors(x, center, gain, shift, other_gain) or not matches_shape(other, x.shape):
        return NotImplemented
    y = memory.empty(x.shape)
    channels = x.shape[-1]
    tasks, per_task = split_into_tasks(x.size // channels, channels)
    arrays = map(contiguous_or_none, (x, center, gain, shift, other, other_gain))
    run("channel_affine", tasks, *arrays, y, x.size // channels, channels, per_task)
    return y
