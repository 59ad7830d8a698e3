"""Sums and arithmetic by channel. CuPy's own sum would leave a few channels' millions of rows to one multiprocessor."""

from typing import Any

from nnlib.common.arrays import Array, matches_shape, namespace
from nnlib.common.dispatch import implements
from nnlib.engines.gpu.launch import launch
from nnlib.engines.gpu.tuned.shapes import empty
from nnlib.reference import channels as reference

_ROWS_PER_THREAD = 128

Centered = tuple[Array | None, Array | None]


def count_chunks(rows: int) -> int:
    return -(-rows // _ROWS_PER_THREAD)


def reduce_partials(partial: Array, like: Array, divisor: int = 1) -> Array:
    """Sum (samples, rows, channels) in float64 into (samples, channels) in the precision of `like`."""
    samples, rows, channels = partial.shape
    result = empty(like, (samples, channels))
    while (chunks := count_chunks(rows)) > 1:
        shorter = empty(partial, (samples, chunks, channels))
        launch("sum_partials", shorter.size, channels, partial, shorter, result, rows, chunks, 1)
        partial, rows = shorter, chunks
    launch("sum_partials", result.size, channels, partial, None, result, rows, 1, divisor)
    return result


def _sums(
    x: Array, center: Array | None = None, factor: Centered = (None, None), *, samples: int = 1, mean: bool = False
) -> Array:
    """Return each sample's sum or mean of (x - center) * (factor - its center): (samples, channels)."""
    channels = x.shape[-1]
    rows = x.size // (samples * channels)
    partial = empty(x, (samples, count_chunks(rows), channels), "float64")
    launch("sum_terms", partial.size, channels, x, center, *factor, partial, rows, count_chunks(rows))
    return reduce_partials(partial, x, rows if mean else 1)


@implements(reference.sums, "gpu")
def sums(x: Array) -> Array:
    return _sums(x)[0]


@implements(reference.sample_means, "gpu")
def sample_means(x: Array) -> Array:
    return _sums(x, samples=len(x), mean=True)


@implements(reference.moments, "gpu")
def moments(x: Array) -> tuple[Array, Array]:
    x = namespace(x).ascontiguousarray(x)
    center = _sums(x, mean=True)[0]
    return center, _sums(x, center, (x, center), mean=True)[0]


@implements(reference.sums_and_products, "gpu")
def sums_and_products(dy: Array, x: Array, center: Array) -> Any:
    if dy.shape != x.shape or not matches_shape(center, x.shape[-1:]):
        return NotImplemented
    dy = namespace(dy).ascontiguousarray(dy)
    return _sums(dy)[0], _sums(dy, None, (x, center))[0]


@implements(reference.affine, "gpu")
def affine(
    x: Array,
    center: Array | None,
    gain: Array,
    shift: Array | None,
    other: Array | None = None,
    other_gain: Array | None = None,
) -> Any:
    if not all(
        matches_shape(vector, x.shape[-1:]) for vector in (center, gain, shift, other_gain)
    ) or not matches_shape(other, x.shape):
        return NotImplemented
    y = empty(x, x.shape)
    launch("affine", x.size, x.shape[-1], x, center, gain, shift, other, other_gain, y)
    return y
