"""Bicubic and area resizing. At fixed sizes, each is a product with a constant matrix for each spatial axis."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from nnlib.common import Array
from nnlib.graph import Tensor
from translator.keras.lowering.einsum import build_einsum
from translator.keras.lowering.table import Call, known_size

_Weights: TypeAlias = Callable[[int, int, str], Array]
_TABLE_STEPS = 1024
"""TensorFlow looks the cubic up at so many places between two cells."""


def _step(old: int, new: int, align: str) -> np.float32:
    return np.float32((old - 1) / (new - 1) if align == "corners" and new > 1 else old / new)


def _bicubic_weights(old: int, new: int, align: str) -> Array:
    """With half-pixel centres, Keys's cubic on the cells inside. Otherwise a sharper one, which repeats the edge."""
    is_centered = align == "centers"
    half = 0.5 if is_centered else 0
    places = (np.arange(new, dtype="float32") + half) * _step(old, new, align) - half
    below = np.floor(places)
    offsets = np.arange(-1, 3)
    distances = abs(np.rint((places - below) * _TABLE_STEPS)[:, None] / _TABLE_STEPS - offsets)
    a = -0.5 if is_centered else -0.75
    near = ((a + 2) * distances - (a + 3)) * distances**2 + 1
    far = a * (((distances - 5) * distances + 8) * distances - 4)
    taps = np.where(distances <= 1, near, far)
    cells = below.astype("int64")[:, None] + offsets
    if is_centered:
        taps *= (cells >= 0) & (cells < old)
        taps /= taps.sum(axis=1, keepdims=True)
    weights = np.zeros((new, old))
    np.add.at(weights, (np.arange(new)[:, None], cells.clip(0, old - 1)), taps)
    return weights


def _area_weights(old: int, new: int, align: str) -> Array:
    """Each new cell is the mean of what it covers. Past the end, that is the last cell."""
    step = float(_step(old, new, align))
    starts = np.arange(new)[:, None] * step
    edges = np.append(np.arange(old), np.inf)
    return np.diff(edges.clip(starts, starts + step)) / step


MATRIX_METHODS: dict[str, _Weights] = {"bicubic": _bicubic_weights, "area": _area_weights}


def resize_by_matrices(call: Call, x: Tensor, sizes: list[int], method: str, align: str, channels_last: bool) -> Tensor:
    axes = "nhwc" if channels_last else "nchw"
    for axis, new in zip("hw", sizes, strict=True):
        old = known_size(x, axes.index(axis))
        call.budget.spend("resizing matrix", (new, old))
        weights = call.builder.constant(call.name, MATRIX_METHODS[method](old, new, align))
        x = build_einsum(call, f"{axes},z{axis}->{axes.replace(axis, 'z')}", x, weights)
    return x
