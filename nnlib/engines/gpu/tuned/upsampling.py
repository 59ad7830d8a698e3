"""Linear interpolation, along all axes in one pass."""

import operator
from collections.abc import Sequence
from typing import Any

from nnlib.common.arrays import Array
from nnlib.common.dispatch import implements
from nnlib.engines.gpu.launch import launch
from nnlib.engines.gpu.tuned.shapes import AXES, empty
from nnlib.reference import upsampling as reference


def _stretches(sizes: Sequence[int], factors: Sequence[int], half_pixel: bool) -> list[int]:
    axes = [(1, 1)] * (AXES - len(sizes)) + list(zip(sizes, factors, strict=True))
    return [n for size, times in axes for n in (size, size * times, times, times - 1 if half_pixel else 0)]


@implements(reference.linear, "gpu")
def linear(x: Array, factors: Sequence[int], half_pixel: bool) -> Any:
    if len(factors) > AXES:
        return NotImplemented
    y = empty(x, (len(x), *map(operator.mul, x.shape[1:-1], factors), x.shape[-1]))
    launch("interpolate", y.size, y.shape[-1], x, y, _stretches(x.shape[1:-1], factors, half_pixel))
    return y


@implements(reference.linear_backward, "gpu")
def linear_backward(dy: Array, factors: Sequence[int], half_pixel: bool) -> Any:
    if len(factors) > AXES or any(map(operator.mod, dy.shape[1:-1], factors)):
        return NotImplemented
    dx = empty(dy, (len(dy), *map(operator.floordiv, dy.shape[1:-1], factors), dy.shape[-1]))
    launch("interpolate_backward", dx.size, dx.shape[-1], dy, dx, _stretches(dx.shape[1:-1], factors, half_pixel))
    return dx
