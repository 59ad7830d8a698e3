"""Padding an input, and viewing it through each cell of a sliding window. Arrays are (N, ...spatial, C)."""

import itertools
from collections.abc import Iterator, Sequence

from nnlib.common.arrays import Array, namespace
from nnlib.common.geometry import Sweep


def padded_buffer(like: Array, sweeps: Sequence[Sweep], channels: int, fill: float = 0.0) -> Array:
    """Allocate an array of the padded input's size, filled with `fill`."""
    shape = (len(like), *(sweep.padded_size for sweep in sweeps), channels)
    return namespace(like).full(shape, fill, like.dtype)


def crop_padding(padded_x: Array, sweeps: Sequence[Sweep]) -> Array:
    return padded_x[:, *(sweep.interior for sweep in sweeps)]


def pad_input(x: Array, sweeps: Sequence[Sweep], fill: float = 0.0) -> Array:
    if all(sweep.padded_size == sweep.size for sweep in sweeps):
        return x
    result = padded_buffer(x, sweeps, x.shape[-1], fill)
    crop_padding(result, sweeps)[...] = x
    return result


def window_views(padded_x: Array, sweeps: Sequence[Sweep]) -> Iterator[Array]:
    """Yield, for each cell of the window in row-major order, a view of what it sees at every position."""
    slices_by_axis = [[sweep.tap(i) for i in range(sweep.window)] for sweep in sweeps]
    for cells in itertools.product(*slices_by_axis):
        yield padded_x[:, *cells]
