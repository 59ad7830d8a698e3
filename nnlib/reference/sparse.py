"""Convolution over two axes, and its kernel's gradient, for images in compressed rows: (N, C * H * W).

Only stored cells are visited, so the other operand must be finite: zero times infinity is not zero.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dispatch import tunable
from nnlib.common.geometry import Sweep


def _unfolded(images: Any, sweeps: Sequence[Sweep]) -> Any:
    """Return a sparse (N * positions, C * taps)."""
    from scipy.sparse import coo_array

    (down, across), stored = sweeps, images.tocoo()
    channels = images.shape[1] // (down.size * across.size)
    columns, *cells = np.unravel_index(stored.col, (channels, down.size, across.size))
    rows, values = stored.row.astype("int64"), stored.data
    for axis, sweep in enumerate(sweeps):
        positions, rest = np.divmod(cells[axis][:, None] + sweep.before - np.arange(sweep.window), sweep.stride)
        kept, taps = np.nonzero((rest == 0) & (positions >= 0) & (positions < sweep.count))
        rows, columns = rows[kept] * sweep.count + positions[kept, taps], columns[kept] * sweep.window + taps
        values, cells = values[kept], [cell[kept] for cell in cells]
    shape = images.shape[0] * down.count * across.count, channels * down.window * across.window
    return coo_array((values, (rows, columns)), shape)


@tunable
def forward(kernel: Array, images: Any, sweeps: Sequence[Sweep]) -> Array:
    """Return (N, ...positions, K)."""
    y = _unfolded(images, sweeps) @ kernel.reshape(len(kernel), -1).T
    return y.reshape(images.shape[0], *(sweep.count for sweep in sweeps), -1)


@tunable
def backward_kernel(dy: Array, images: Any, sweeps: Sequence[Sweep]) -> Array:
    """Return (K, C * taps)."""
    return (_unfolded(images, sweeps).T @ dy.reshape(-1, dy.shape[-1])).T
