"""Linear interpolation, along all axes in one pass."""

from typing import Any

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dispatch import implements
from nnlib.engines.cpu.tuned.pooling import can_gather
from nnlib.engines.cpu.tuned.tasks import cache_plan
from nnlib.engines.cpu.tuned.windows import GatherPlan, Links, gather, plan_gather
from nnlib.reference import upsampling as reference
from nnlib.reference.upsampling import neighbour_weights


def _links(size: int, times: int, half_pixel: bool) -> Links:
    targets, neighbours = np.divmod(np.arange(3 * size * times), 3)
    weights = np.array(neighbour_weights(np.zeros(1), times, half_pixel))[neighbours, targets % times]
    sources = np.clip(targets // times + neighbours - 1, 0, size - 1)
    has_weight = weights > 0
    return Links(size * times, size, targets[has_weight], sources[has_weight], weights[has_weight])


@cache_plan
def _plan(input_shape: tuple[int, ...], factors: tuple[int, ...], half_pixel: bool, backward: bool) -> GatherPlan:
    axes = [_links(size, times, half_pixel) for size, times in zip(input_shape[1:-1], factors, strict=True)]
    if backward:
        axes = [axis.reversed() for axis in axes]
    return plan_gather(input_shape[0], axes, input_shape[-1], weighted=True)


@implements(reference.linear, "cpu")
def linear(x: Array, factors: tuple[int, ...], half_pixel: bool) -> Any:
    if not can_gather(x, x.shape[1:-1]):
        return NotImplemented
    plan = _plan(x.shape, factors, half_pixel, False)
    return gather("window_blend", x, plan, plan.weights)


@implements(reference.linear_backward, "cpu")
def linear_backward(dy: Array, factors: tuple[int, ...], half_pixel: bool) -> Any:
    sizes = [size // times for size, times in zip(dy.shape[1:-1], factors, strict=True)]
    if not can_gather(dy, tuple(size * times for size, times in zip(sizes, factors, strict=True))):
        return NotImplemented
    plan = _plan((len(dy), *sizes, dy.shape[-1]), factors, half_pixel, True)
    return gather("window_blend", dy, plan, plan.weights)
