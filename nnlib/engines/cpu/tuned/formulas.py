"""Running a formula as one generated kernel, over arrays that broadcast."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from nnlib.common.arrays import Array, ArrayShape
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import library, limits, memory, target
from nnlib.engines.cpu.formulas import ShortRows
from nnlib.engines.cpu.tuned.copying import contiguous, first_cell
from nnlib.engines.cpu.tuned.tasks import cache_plan, ceil_div, split_into_tasks
from nnlib.reference import formulas as reference
from nnlib.reference.formula_tracing import TracedFormula, trace_formula
from nnlib.reference.formulas import BoundFormula

_MOST_INPUTS = limits.MAX_ARGUMENTS - 3
_FLAT_ROW = 2048
"""Where no input is broadcast, the arrays are cut into rows of this length."""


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
    if not all([array.flags.c_contiguous for array in arrays]):  # noqa: C419
        return _run_on_views(formula, arrays)
    return _run(_plan(formula, None, None, *[array.shape for array in arrays]), arrays)


@functools.lru_cache(512)
def as_epilogue(formula: BoundFormula) -> Array | None:
    """Return what `kernels.epilogue` takes for a formula of one array, or None if it has no kernel."""
    traced = trace_formula(formula, 1)
    if traced is None or traced.reduces_rows:
        return None
    constants = _list_constants(traced)
    table = np.zeros(1 + len(constants), "int64")
    table[0] = library.find_entry(_declare_kernel(traced, (True,)))
    table[1:].view("float32")[: len(constants)] = constants
    return table


def _run(plan: _FormulaPlan | None, arrays: Iterable[Array]) -> Any:
    if plan is None:
        return NotImplemented
    y = memory.empty(plan.shape)
    library.run(plan.kernel, plan.tasks, *arrays, y, plan.constants, plan.table)
    return y


def _run_on_views(formula: BoundFormula, arrays: tuple[Array, ...]) -> Any:
    traced = trace_formula(formula, len(arrays))
    shape = _broadcast(*(array.shape for array in arrays))
    if traced is None or shape is None:
        return NotImplemented
    if traced.reduces_rows:
        return _run_on_rows(formula, arrays, shape)
    run = functools.partial(_run_on_rows, formula)
    return reference.keeping_channels_last(run, tuple(map(_without_repeats, arrays)), shape)


def _run_on_rows(formula: BoundFormula, arrays: Sequence[Array], shape: ArrayShape) -> Any:
    """Read in place an array whose rows are evenly spaced, as in a part of the channels. Copy any other view."""
    spacings = tuple(_row_spacing(x) if x.shape == shape else 0 for x in arrays)
    plan = _plan(formula, shape, spacings if any(spacings) else None, *(x.shape for x in arrays))
    return _run(plan, (first_cell(x) if gap else contiguous(x) for x, gap in zip(arrays, spacings, strict=True)))


def _row_spacing(x: Array) -> int:
    """Return how many values apart the rows are, or 0 unless there are even gaps between them."""
    if x.flags.c_contiguous or x.shape[-1] == 1 or x.strides[-1] != x.itemsize:
        return 0
    outer = [(size, stride) for size, stride in zip(x.shape[:-1], x.strides, strict=False) if size > 1]
    is_even = all(stride == size * step for (_, stride), (size, step) in itertools.pairwise(outer))
    spacing, rest = divmod(outer[-1][1], x.itemsize)
    return spacing if is_even and not rest else 0


def _without_repeats(x: Array) -> Array:
    """Undo `broadcast_to`."""
    return x[tuple(slice(None if stride else 1) for stride in x.strides)] if 0 in x.strides else x


def _broadcast(*shapes: ArrayShape) -> ArrayShape | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:  # NumPy will say so
        return None


@cache_plan
def _plan(
    formula: BoundFormula, shape: ArrayShape | None, spacings: tuple[int, ...] | None, *shapes: ArrayShape
) -> _FormulaPlan | None:
    traced = trace_formula(formula, len(shapes)) if len(shapes) <= _MOST_INPUTS else None
    shape = shape or _broadcast(*shapes)
    if traced is None or not shape:
        return None
    keeps_rows = traced.reduces_rows or spacings is not None
    *outer, row = _merge_axes(shape, shapes, keeps_rows)
    is_broadcast_along_row = row.size > 1 and not all(row.varying)  # NumPy would sum one value of such an input
    if len(outer) > 2 or (traced.reduces_rows and is_broadcast_along_row):
        return None
    if not outer and not keeps_rows:
        outer = [_MergedAxis(ceil_div(row.size, _FLAT_ROW), row.varying)]
        row = row._replace(size=min(row.size, _FLAT_ROW))
    first, middle = [_MergedAxis(1, row.varying)] * (2 - len(outer)) + outer
    strides = []
    for along_first, along_middle, along_row, spacing in zip(
        first.varying, middle.varying, row.varying, spacings or [0] * len(shapes), strict=True
    ):
        step = spacing or (row.size if along_row else 1)
        strides += [along_first * step * (middle.size if along_middle else 1), along_middle * step]
    tasks, per_task = split_into_tasks(first.size * middle.size, row.size)
    table = np.array([math.prod(shape), row.size, middle.size, per_task, row.size, *strides], "int64")
    is_short = first.size == 1 and not spacings and 1 < row.size <= target.current().lanes // 2
    short_rows = ShortRows(row.size, middle.varying) if is_short else None
    return _FormulaPlan(_declare_kernel(traced, row.varying, short_rows), shape, tasks, _list_constants(traced), table)


def _list_constants(traced: TracedFormula) -> Array:
    with np.errstate(over="ignore"):
        return np.array([*traced.constants, 0], "float32")


def _merge_axes(shape: ArrayShape, shapes: tuple[ArrayShape, ...], keeps_rows: bool) -> list[_MergedAxis]:
    """Join the neighbouring axes along which the same inputs vary."""
    padded = [(1,) * (len(shape) - len(each)) + each for each in shapes]
    axes = [_MergedAxis(size, tuple(own > 1 for own in sizes)) for size, *sizes in zip(shape, *padded, strict=True)]
    kept = [axes.pop()] if keeps_rows else []
    runs = itertools.groupby((axis for axis in axes if axis.size > 1), lambda axis: axis.varying)
    merged = [_MergedAxis(math.prod(axis.size for axis in run), varying) for varying, run in runs]
    return (merged + kept) or axes[-1:]


def _declare_kernel(traced: TracedFormula, varies: tuple[bool, ...], short_rows: ShortRows | None = None) -> str:
    def generate(symbol: str) -> bytes:
        from nnlib.engines.cpu.formulas.codegen import compile_kernel  # a cached kernel needs none of its imports

        return compile_kernel(symbol, traced.instructions, varies, short_rows)

    return library.declare(f"{list(map(tuple, traced.instructions))} {varies} {short_rows}", generate)
