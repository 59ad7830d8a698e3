"""Cutting work into tasks, and the tables that tell a kernel about them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from nnlib.common.arrays import Array
from nnlib.engines.cpu.library import thread_count

Planner = TypeVar("Planner", bound=Callable[..., Any])

_MIN_TASK_VALUES, _MAX_TASK_VALUES = 2**13, 2**17


def cache_plan(planner: Planner) -> Planner:
    return cast(Planner, functools.lru_cache(512)(planner))


def ceil_div(count: int, size: int) -> int:
    """Return how many parts of `size` cover `count`."""
    return -(-count // size)


def target_task_count() -> int:
    """Return how many tasks a job should have, so that the threads finish together."""
    return 8 * thread_count()


@cache_plan
def split_into_tasks(count: int, values_each: int) -> tuple[int, int]:
    """Return how many tasks share `count` items, and how many items each takes."""
    values = min(max(count * values_each // target_task_count(), _MIN_TASK_VALUES), _MAX_TASK_VALUES)
    per_task = ceil_div(values, values_each)
    return ceil_div(count, per_task), per_task


def even_ranges(count: int, pieces: int, unit: int = 1) -> tuple[Array, Array]:
    """Return the starts and lengths of at most `pieces` nearly equal ranges, which begin at multiples of `unit`."""
    units = ceil_div(count, unit)
    pieces = max(min(pieces, units), 1)
    bounds = np.minimum(np.arange(pieces + 1) * units // pieces * unit, count)
    return bounds[:-1], np.diff(bounds)


def make_table(*columns: ArrayLike) -> Array:
    """Return a row for each cell of the arrays `columns`, which broadcast."""
    return np.stack(np.broadcast_arrays(*columns), -1).reshape(-1, len(columns)).astype("int64", order="C")


def grid_offsets(sizes: Sequence[int], strides: Sequence[int]) -> Array:
    """Return the offset of each cell of a grid, in row-major order."""
    result = np.zeros(1, "int64")
    for size, stride in zip(sizes, strides, strict=True):
        result = np.add.outer(result, np.arange(size) * stride).ravel()
    return result


def strides_of(shape: Sequence[int]) -> list[int]:
    strides = [1]
    for size in shape[:0:-1]:
        strides.insert(0, strides[0] * size)
    return strides
