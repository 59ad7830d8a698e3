"""Running a formula as one generated kernel, over arrays that broadcast."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from nnlib.common.arrays import Array, ArrayShape, axis_back, axis_last, is_channels_last_view
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import library, limits, memory
from nnlib.engines.cpu.formulas.terms import TracedFormula, trace_formula
from nnlib.engines.cpu.tuned.copying import contiguous
from nnlib.engines.cpu.tuned.tasks import cache_plan, ceil_div, split_into_tasks
from nnlib.reference import formulas as reference
from nnlib.reference.formulas import BoundFormula

_MOST_INPUTS = limits.MAX_ARGUMENTS - 3
_FLAT_ROW = 2048
"""Where no input is broadcast, the arrays are cut into rows of this length."""
_trace = functools.lru_cache(512)(trace_formula)


class _FormulaPlan(NamedTuple):
    kernel: str
    shape: ArrayShape
    tasks: int
    constants: Array
    table: Array


class _MergedAxis(NamedTuple):
    size: int
    varying: tuple[bool, ...]
    """For each input, whether it has this axis, or is broadcast along it."""


@implements(reference.evaluate, "cpu")
def evaluate(x: Array, formula: BoundFormula, *others: Array) -> Any:
    arrays = x, *others
    if not all([type(array) is ndarray for array in others]):  # noqa: C419, since a list is faster
        return NotImplemented
    if all([array.flags.c_contiguous for array in arrays]):  # noqa: C419
        return _run(formula, arrays, None)
    return _run_on_views(formula, arrays)


def _run(formula: BoundFormula, arrays: tuple[Array, ...], shape: ArrayShape | None) -> Any:
    plan = _plan(formula, shape, *[array.shape for array in arrays])
    if plan is None:
        return NotImplemented
    y = memory.empty(plan.shape)
    library.run(plan.kernel, plan.tasks, *arrays, y, plan.constants, plan.table)
    return y


def _run_on_views(formula: BoundFormula, arrays: tuple[Array, ...]) -> Any:
    """Keep the channels last where an array has them so, and copy only what has other strides."""
    traced = _trace(formula, len(arrays))
    shape = _broadcast(*(array.shape for array in arrays))
    if traced is None or shape is None:
        return NotImplemented
    if not traced.reduces_rows:
        arrays = tuple(map(_without_repeats, arrays))
    if traced.reduces_rows or not any(x.shape == shape and is_channels_last_view(x) for x in arrays):
        return _run(formula, tuple(map(contiguous, arrays)), shape)
    moved = (axis_last(x.reshape((1,) * (len(shape) - x.ndim) + x.shape), 1) for x in arrays)
    y = _run(formula, tuple(map(contiguous, moved)), (shape[0], *shape[2:], shape[1]))
    return y if y is NotImplemented else axis_back(y, 1)


def _without_repeats(x: Array) -> Array:
    """Undo `broadcast_to`."""
    return x[tuple(slice(None if stride else 1) for stride in x.strides)] if 0 in x.strides else x


def _broadcast(*shapes: ArrayShape) -> ArrayShape | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:  # NumPy will say so
        return None


@cache_plan
def _plan(formula: BoundFormula, shape: ArrayShape | None, *shapes: ArrayShape) -> _FormulaPlan | None:
    traced = _trace(formula, len(shapes)) if len(shapes) <= _MOST_INPUTS else None
    shape = shape or _broadcast(*shapes)
    if traced is None or not shape:
        return None
    *outer, row = _merge_axes(shape, shapes, traced.reduces_rows)
    if len(outer) > 2 or (traced.reduces_rows and row.size > 1 and not all(row.varying)):  # its sum is of one value
        return None
    if not outer and not traced.reduces_rows:
        outer, row = (
            [_MergedAxis(ceil_div(row.size, _FLAT_ROW), row.varying)],
            row._replace(size=min(row.size, _FLAT_ROW)),
        )
    first, middle = [_MergedAxis(1, row.varying)] * (2 - len(outer)) + outer
    strides = []
    for along_first, along_middle, along_row in zip(first.varying, middle.varying, row.varying, strict=True):
        step = row.size if along_row else 1
        strides += [along_first * step * (middle.size if along_middle else 1), along_middle * step]
    tasks, per_task = split_into_tasks(first.size * middle.size, row.size)
    table = np.array([math.prod(shape), row.size, middle.size, per_task, *strides], "int64")
    with np.errstate(over="ignore"):
        constants = np.array([*traced.constants, 0], "float32")
    return _FormulaPlan(_declare_kernel(traced, row.varying), shape, tasks, constants, table)


def _merge_axes(shape: ArrayShape, shapes: tuple[ArrayShape, ...], keeps_rows: bool) -> list[_MergedAxis]:
    """Join the neighbouring axes along which the same inputs vary."""
    padded = [(1,) * (len(shape) - len(each)) + each for each in shapes]
    axes = [_MergedAxis(size, tuple(own > 1 for own in sizes)) for size, *sizes in zip(shape, *padded, strict=True)]
    kept = [axes.pop()] if keeps_rows else []
    runs = itertools.groupby((axis for axis in axes if axis.size > 1), lambda axis: axis.varying)
    return [*(_MergedAxis(math.prod(axis.size for axis in run), varying) for varying, run in runs), *kept] or axes[-1:]


def _declare_kernel(traced: TracedFormula, varies: tuple[bool, ...]) -> str:
    def generate(symbol: str) -> bytes:
        from nnlib.engines.cpu.formulas.codegen import compile_kernel  # a cached kernel needs none of its imports

        return compile_kernel(symbol, traced.instructions, varies)

    return library.declare(f"{list(map(tuple, traced.instructions))} {varies}", generate)
