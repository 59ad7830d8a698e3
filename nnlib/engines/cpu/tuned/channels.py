"""Sums and arithmetic by channel. The sums are in float64, which leaves room to subtract a mean afterwards."""

from typing import Any

import numpy as np

from nnlib.common.arrays import Array, matches_shape
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.tuned.copying import contiguous, contiguous_or_none
from nnlib.engines.cpu.tuned.reductions import sum_blocks
from nnlib.engines.cpu.tuned.tasks import split_into_tasks
from nnlib.reference import channels as reference


def _sums(x: Array, other: Array) -> Array:
    """Return the sums of x and of x * other: (2, channels)."""
    channels = x.shape[-1]
    return sum_blocks(x, 1, x.size // channels, other).memory.view("float64").sum(axis=0)[:, :channels]


@implements(reference.moments, "cpu")
def moments(x: Array) -> tuple[Array, Array]:
    x = contiguous(x)
    mean, squares = _sums(x, x) / (x.size // x.shape[-1])
    return mean.astype("float32"), np.maximum(squares - mean * mean, 0).astype("float32")


def _are_vectors(x: Array, *vectors: Array | None) -> bool:
    return all(matches_shape(vector, x.shape[-1:]) for vector in vectors)


@implements(reference.sums_and_products, "cpu")
def sums_and_products(dy: Array, x: Array, center: Array) -> Any:
    if dy.shape != x.shape or not _are_vectors(x, center):
        return NotImplemented
    sums, products = _sums(contiguous(dy), contiguous(x))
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
