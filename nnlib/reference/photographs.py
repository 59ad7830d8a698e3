"""Resizing a decoded photograph, which takes longer than decoding it unless it has a kernel."""

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dispatch import tunable


def find_neighbours(places: Array, length: int) -> tuple[Array, Array]:
    """Return the pixels before and after each place, and the share of the second."""
    before = np.floor(places)
    return np.stack([before, before + 1]).astype(int).clip(0, length - 1), places - before


@tunable
def interpolate_pixels(rows: Array, columns: Array, pixels: bytes, shape: tuple[int, int, int]) -> Array:
    """Return the bilinear values at these places of an image of (height, width, channels) bytes."""
    image = np.frombuffer(pixels, "uint8").reshape(shape)
    above_and_below, down = find_neighbours(rows, shape[0])
    sides, across = find_neighbours(columns, shape[1])
    left, right = (image.take(above_and_below, axis=0).take(side, axis=2).astype(rows.dtype) for side in sides)
    top, bottom = left + (right - left) * across[:, None]
    return top + (bottom - top) * down[:, None, None]
