"""Padding and walking the cells of a window, on (N, ...spatial, C) arrays."""

import itertools
from collections.abc import Iterator, Sequence

from nnlib.common.arrays import Array, namespace
from nnlib.common.geometry import Sweep


def canvas(like: Array, sweeps: Sequence[Sweep], channels: int, fill: float = 0.0) -> Array:
    """Return an array of the padded input's size."""
    shape = (len(like), *(sweep.padded_size for sweep in sweeps), channels)
    return namespace(like).full(shape, fill, like.dtype)


def interior(padded_x: Array, sweeps: Sequence[Sweep]) -> Array:
    return padded_x[:, *(sweep.interior for sweep in sweeps)]


def padded(x: Array, sweeps: Sequence[Sweep], fill: float = 0.0) -> Array:
    if all(sweep.padded_size == sweep.size for sweep in sweeps):
        return x
    result = canvas(x, sweeps, x.shape[-1], fill)
    interior(result, sweeps)[...] = x
    return result


def taps(padded_x: Array, sweeps: Sequence[Sweep]) -> Iterator[Array]:
    """Yield, for each cell of the window in row-major order, a view of what it sees at every position."""
    for cells in itertools.product(*([sweep.tap(i) for i in range(sweep.window)] for sweep in sweeps)):
        yield padded_x[:, *cells]
