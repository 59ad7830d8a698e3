"""Convolution over two axes, and its kernel's gradient, for images in compressed rows: (N, C * H * W).

Only stored cells are visited, so the other operand must be finite: zero times infinity is not zero.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dispatch import tunable
from nnlib.common.geometry import Sweep


def _sparse_im2col(images: Any, sweeps: Sequence[Sweep]) -> Any:
    """Lay out each window as a row of a sparse (N * positions, C * taps)."""
    from scipy.sparse import coo_array

    down, across = sweeps
    stored = images.tocoo()
    channels = images.shape[1] // (down.size * across.size)
    columns, *cells = np.unravel_index(stored.col, (channels, down.size, across.size))
    rows = stored.row.astype("int64")
    values = stored.data
    for axis, sweep in enumerate(sweeps):
        positions, rest = np.divmod(cells[axis][:, None] + sweep.before - np.arange(sweep.window), sweep.stride)
        kept, taps = np.nonzero((rest == 0) & (positions >= 0) & (positions < sweep.count))
        rows = rows[kept] * sweep.count + positions[kept, taps]
        columns = columns[kept] * sweep.window + taps
        values = values[kept]
        cells = [cell[kept] for cell in cells]
    shape = images.shape[0] * down.count * across.count, channels * down.window * across.window
    return coo_array((values, (rows, columns)), shape)


@tunable
def forward(kernel: Array, images: Any, sweeps: Sequence[Sweep]) -> Array:
    """Convolve: (N, ...positions, K)."""
    y = _sparse_im2col(images, sweeps) @ kernel.reshape(len(kernel), -1).T
    return y.reshape(images.shape[0], *(sweep.count for sweep in sweeps), -1)


@tunable
def backward_kernel(dy: Array, images: Any, sweeps: Sequence[Sweep]) -> Array:
    """Return dkernel: (K, C * taps)."""
    return (_sparse_im2col(images, sweeps).T @ dy.reshape(-1, dy.shape[-1])).T
