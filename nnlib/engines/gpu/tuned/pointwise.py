"""Kernels that need only that their arrays lie in memory in the same order."""

import math
from typing import Any

from nnlib.common.arrays import Array, axis_back, axis_last, fits, is_held_channels_last
from nnlib.common.dispatch import implements
from nnlib.engines.gpu.launch import launch
from nnlib.engines.gpu.tuned.shapes import empty
from nnlib.reference import pointwise as reference
from nnlib.reference.pointwise import UNCHANGED, Rectifier


def finished_in_place(y: Array, bias: Array | None, addend: Array | None, rectifier: Rectifier) -> Array:
    if bias is not None or addend is not None or rectifier != UNCHANGED:
        launch("finish", y.size, y.shape[-1], y, bias, addend, y, rectifier)
    return y


@implements(reference.rectified, "gpu")
def rectified(x: Array, addend: Array | None, rectifier: Rectifier) -> Any:
    if not fits(addend, x.shape):
        return NotImplemented
    if is_held_channels_last(x):
        return axis_back(rectified(axis_last(x, 1), None if addend is None else axis_last(addend, 1), rectifier), 1)
    launch("finish", x.size, x.size, x, None, addend, y := empty(x, x.shape), rectifier)
    return y


@implements(reference.rectified_backward, "gpu")
def rectified_backward(dy: Array, x: Array, ceiling: float | None, slope: float) -> Any:
    if dy.shape != x.shape:
        return NotImplemented
    if is_held_channels_last(x):
        return axis_back(rectified_backward(axis_last(dy, 1), axis_last(x, 1), ceiling, slope), 1)
    dx = empty(x, x.shape)
    launch("rectify_backward", x.size, x.size, dy, x, dx, math.nan if ceiling is None else ceiling, slope)
    return dx
