"""Sums and arithmetic by channel. CuPy's own sum would leave a few channels' millions of rows to one multiprocessor."""

from typing import Any

from nnlib.common.arrays import Array, matches_shape, namespace
from nnlib.common.dispatch import implements
from nnlib.engines.gpu.launch import launch
from nnlib.engines.gpu.tuned.shapes import empty
from nnlib.reference import channels as reference
from nnlib.reference import sums

_ROWS_PER_THREAD, _FEWEST_ROWS_PER_THREAD = 128, 8
_BUSY_THREADS = 2**19
"""A thread may take four channels, and an H100 runs 132 blocks of 256 threads with every multiprocessor at work."""

Centered = tuple[Array | None, Array | None]


def count_chunks(rows: int, sums: int) -> int:
    """Return how many threads share the rows of each of that many sums, in their first stage."""
    return -(-rows // min(max(rows * sums // _BUSY_THREADS, _FEWEST_ROWS_PER_THREAD), _ROWS_PER_THREAD))


def reduce_partials(partial: Array, like: Array, divisor: int = 1) -> Array:
    """Sum (samples, rows, channels) in float64 into (samples, channels) in the precision of `like`."""
    samples, rows, channels = partial.shape
    result = empty(like, (samples, channels))
    while (chunks := -(-rows // _ROWS_PER_THREAD)) > 1:
        shorter = empty(partial, (samples, chunks, channels))
        launch("sum_partials", shorter.size, channels, partial, shorter, result, rows, chunks, 1)
        partial, rows = shorter, chunks
    launch("sum_partials", result.size, channels, partial, None, result, rows, 1, divisor)
    return result


def _sums(
    x: Array, center: Array | None = None, factor: Centered = (None, None), *, samples: int = 1, divisor: int = 1
) -> Array:
    """Return each sample's sum of (x - center) * (factor - its center), divided: (samples, channels)."""
    channels = x.shape[-1]
    rows = x.size // (samples * channels)
    chunks = count_chunks(rows, samples * channels)
    partial = empty(x, (samples, chunks, channels), "float64")
    launch("sum_terms", partial.size, channels, x, center, *factor, partial, rows, chunks)
    return reduce_partials(partial, x, divisor)


@implements(sums.divided_sum, "gpu")
def divided_sum(x: Array, axes: tuple[int, ...], divisor: int) -> Any:
    def sum_rows(x: Array, samples: int, rows: int, is_last: bool) -> Array:
        return _sums(x.reshape(samples, rows, -1), samples=samples, divisor=divisor if is_last else 1)

    return sums.reduce_in_runs(x, axes, sum_rows) if sums.are_distinct_axes(x, axes) else NotImplemented


@implements(reference.moments, "gpu")
def moments(x: Array) -> tuple[Array, Array]:
    x, rows = namespace(x).ascontiguousarray(x), x.size // x.shape[-1]
    center = _sums(x, divisor=rows)[0]
    return center, _sums(x, center, (x, center), divisor=rows)[0]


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
