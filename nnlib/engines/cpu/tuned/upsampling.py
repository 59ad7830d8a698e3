"""Linear interpolation, along all axes in one pass."""

from typing import Any

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dispatch import implements
from nnlib.engines.cpu.tuned.pooling import suits
from nnlib.engines.cpu.tuned.tasks import remembered
from nnlib.engines.cpu.tuned.windows import Gathering, Links, gather, gathering
from nnlib.reference import upsampling as reference
from nnlib.reference.upsampling import neighbour_weights


def _links(size: int, times: int, half_pixel: bool) -> Links:
    targets, neighbours = np.divmod(np.arange(3 * size * times), 3)
    weights = np.array(neighbour_weights(np.zeros(1), times, half_pixel))[neighbours, targets % times]
    sources, shared = np.clip(targets // times + neighbours - 1, 0, size - 1), weights > 0
    return Links(size * times, size, targets[shared], sources[shared], weights[shared])


@remembered
def _plan(small: tuple[int, ...], factors: tuple[int, ...], half_pixel: bool, backward: bool) -> Gathering:
    axes = [_links(size, times, half_pixel) for size, times in zip(small[1:-1], factors, strict=True)]
    return gathering(small[0], [axis.reversed() if backward else axis for axis in axes], small[-1], weighted=True)


@implements(reference.linear, "cpu")
def linear(x: Array, factors: tuple[int, ...], half_pixel: bool) -> Any:
    if not suits(x, x.shape[1:-1]):
        return NotImplemented
    plan = _plan(x.shape, factors, half_pixel, False)
    return gather("window_blend", x, plan, plan.weights)


@implements(reference.linear_backward, "cpu")
def linear_backward(dy: Array, factors: tuple[int, ...], half_pixel: bool) -> Any:
    sizes = [size // times for size, times in zip(dy.shape[1:-1], factors, strict=True)]
    if not suits(dy, tuple(size * times for size, times in zip(sizes, factors, strict=True))):
        return NotImplemented
    plan = _plan((len(dy), *sizes, dy.shape[-1]), factors, half_pixel, True)
    return gather("window_blend", dy, plan, plan.weights)
