"""Resizing a decoded photograph in one task, since other threads decode the rest of its batch."""

import math
from typing import Any

from nnlib.common.arrays import Array
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.reference import photographs as reference


@implements(reference.interpolate_pixels, "cpu")
def interpolate_pixels(rows: Array, columns: Array, pixels: bytes, shape: tuple[int, int, int]) -> Any:
    if len(pixels) != math.prod(shape):
        return NotImplemented
    height, width, channels = shape
    lines, down = reference.find_neighbours(rows, height)
    sides, across = reference.find_neighbours(columns, width)
    y = memory.empty((len(rows), len(columns), channels))
    run("interpolate_bytes", 1, pixels, lines * (width * channels), down, sides * channels, across, y, *y.shape)
    return y
