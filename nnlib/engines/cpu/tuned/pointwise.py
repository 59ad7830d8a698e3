"""Element-wise kernels, which need only that their arrays have the same layout in memory."""

import math
from typing import Any

from nnlib.common.arrays import Array, axis_back, axis_last, is_channels_last_view, matches_shape
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.limits import MAX_VECTOR_WIDTH
from nnlib.engines.cpu.tuned.copying import contiguous, contiguous_or_none
from nnlib.engines.cpu.tuned.tasks import ceil_div, split_into_tasks
from nnlib.reference import pointwise as reference
from nnlib.reference.pointwise import ReluParams


def flat_split(size: int) -> tuple[int, int, int]:
    """Return the count of tasks, and the arguments `size` and `per_task`."""
    tasks, units = split_into_tasks(ceil_div(size, MAX_VECTOR_WIDTH), MAX_VECTOR_WIDTH)
    return tasks, size, units * MAX_VECTOR_WIDTH


@implements(reference.add_relu, "cpu")
def add_relu(x: Array, addend: Array | None, activation: ReluParams) -> Any:
    if not matches_shape(addend, x.shape):
        return NotImplemented
    if is_channels_last_view(x):
        return axis_back(add_relu(axis_last(x, 1), None if addend is None else axis_last(addend, 1), activation), 1)
    y = memory.empty(x.shape)
    tasks, *sizes = flat_split(x.size)
    run("add_relu", tasks, contiguous(x), contiguous_or_none(addend), y, *activation, *sizes)
    return y


@implements(reference.relu_backward, "cpu")
def relu_backward(dy: Array, x: Array, ceiling: float | None, slope: float) -> Any:
    if dy.shape != x.shape:
        return NotImplemented
    if is_channels_last_view(x):
        return axis_back(relu_backward(axis_last(dy, 1), axis_last(x, 1), ceiling, slope), 1)
    dx = memory.empty(x.shape)
    tasks, *sizes = flat_split(x.size)
    ceiling = math.nan if ceiling is None else ceiling
    run("relu_backward", tasks, contiguous(dy), contiguous(x), dx, ceiling, slope, *sizes)
    return dx
