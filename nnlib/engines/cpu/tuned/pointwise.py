"""Kernels that need only that their arrays lie in memory in the same order."""

import math
from typing import Any

from nnlib.common.arrays import Array, axis_back, axis_last, fits, is_held_channels_last
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.limits import WIDEST
from nnlib.engines.cpu.tuned.copying import contiguous, optional
from nnlib.engines.cpu.tuned.tasks import parts, split
from nnlib.reference import pointwise as reference
from nnlib.reference.pointwise import Rectifier


def flat_split(size: int) -> tuple[int, int, int]:
    """Return the count of tasks, and the arguments `size` and `per_task`."""
    tasks, units = split(parts(size, WIDEST), WIDEST)
    return tasks, size, units * WIDEST


@implements(reference.rectified, "cpu")
def rectified(x: Array, addend: Array | None, rectifier: Rectifier) -> Any:
    if not fits(addend, x.shape):
        return NotImplemented
    if is_held_channels_last(x):
        return axis_back(rectified(axis_last(x, 1), None if addend is None else axis_last(addend, 1), rectifier), 1)
    y, (tasks, *sizes) = memory.empty(x.shape), flat_split(x.size)
    run("rectified", tasks, contiguous(x), optional(addend), y, *rectifier, *sizes)
    return y


@implements(reference.rectified_backward, "cpu")
def rectified_backward(dy: Array, x: Array, ceiling: float | None, slope: float) -> Any:
    if dy.shape != x.shape:
        return NotImplemented
    if is_held_channels_last(x):
        return axis_back(rectified_backward(axis_last(dy, 1), axis_last(x, 1), ceiling, slope), 1)
    dx, (tasks, *sizes) = memory.empty(x.shape), flat_split(x.size)
    ceiling = math.nan if ceiling is None else ceiling
    run("rectified_backward", tasks, contiguous(dy), contiguous(x), dx, ceiling, slope, *sizes)
    return dx
