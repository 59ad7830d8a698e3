"""Sums and arithmetic by channel. CuPy's own sum would leave a few channels' millions of rows to one multiprocessor."""

from typing import Any

from nnlib.common.arrays import Array, matches_shape, namespace
from nnlib.common.dispatch import implements
from nnlib.engines.gpu.launch import launch
from nnlib.engines.gpu.tuned.shapes import empty
from nnlib.reference import channels as reference
from nnlib.reference import sums

_LARGEST_TEAM, _MOST_CHUNKS = 32, 2048
_FEWEST_ROWS_PER_THREAD, _ROWS_IN_ONE_STAGE = 8, 1024
_BUSY_THREADS = 2**19
"""A thread may take four channels, and an H100 holds 270,000 threads."""


def _choose_team_size(rows: int) -> int:
    """Return how many threads of a block take one sum together: a power of two."""
    useful = min(max(rows // _FEWEST_ROWS_PER_THREAD, 1), _LARGEST_TEAM)
    return 2 ** (useful.bit_length() - 1)


def sum_rows(
    x: Array,
    samples: int = 1,
    divisor: int = 1,
    origin: Array | None = None,
    factor: tuple[Array, Array] | tuple[None, None] = (None, None),
) -> tuple[Array, Any]:
    """Return each sample's sum of x, and of x * (factor - its center), divided: (samples, channels).

    With an `origin`, which is any row of x, return the mean and the variance.
    """
    channels = x.shape[-1]
    rows = x.size // (samples * channels)
    team_size = _choose_team_size(rows)
    chunks = 1
    if rows > _ROWS_IN_ONE_STAGE:
        chunks_to_fill_gpu = _BUSY_THREADS // (samples * channels * team_size)
        chunks = max(min(chunks_to_fill_gpu, rows // (team_size * _FEWEST_ROWS_PER_THREAD), _MOST_CHUNKS), 1)
    sums = empty(x, (samples, channels))
    products = None if origin is None and factor[0] is None else empty(x, sums.shape)
    partial = None if chunks == 1 else empty(x, (1 if products is None else 2, samples, chunks, channels), "float64")
    terms = x, origin, *factor
    threads = sums.size * chunks * team_size
    launch("sum_terms", threads, channels, *terms, partial, sums, products, rows, chunks, team_size, divisor)
    if partial is not None:
        team_size = _choose_team_size(chunks * _FEWEST_ROWS_PER_THREAD // 2)
        launch(
            "sum_partials", sums.size * team_size, channels, partial, origin, sums, products, chunks, team_size, divisor
        )
    return sums, products


@implements(sums.divided_sum, "gpu")
def divided_sum(x: Array, axes: tuple[int, ...], divisor: int) -> Any:
    def sum_run(x: Array, samples: int, rows: int, is_last: bool) -> Array:
        return sum_rows(x.reshape(samples, rows, -1), samples, divisor if is_last else 1)[0]

    return sums.reduce_in_runs(x, axes, sum_run) if sums.are_distinct_axes(x, axes) else NotImplemented


@implements(reference.moments, "gpu")
def moments(x: Array) -> Any:
    rows = namespace(x).ascontiguousarray(x).reshape(-1, x.shape[-1])
    return tuple(moment.ravel() for moment in sum_rows(rows, divisor=len(rows), origin=rows[0]))


@implements(reference.sums_and_products, "gpu")
def sums_and_products(dy: Array, x: Array, center: Array) -> Any:
    if dy.shape != x.shape or not matches_shape(center, x.shape[-1:]):
        return NotImplemented
    return tuple(total.ravel() for total in sum_rows(dy, factor=(x, center)))


@implements(reference.affine, "gpu")
def affine(
    x: Array,
    center: Array | None,
    gain: Array,
    shift: Array | None,
    other: Array | None = None,
    other_gain: Array | None = None,
) -> Any:
    are_vectors = all(matches_shape(vector, x.shape[-1:]) for vector in (center, gain, shift, other_gain))
    if not are_vectors or not matches_shape(other, x.shape):
        return NotImplemented
    y = empty(x, x.shape)
    launch("affine", x.size, x.shape[-1], x, center, gain, shift, other, other_gain, y)
    return y
