"""Running a formula as one generated kernel, which reads its arrays in place, whatever their strides."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from nnlib.common.arrays import Array, ArrayShape
from nnlib.common.dispatch import implements
from nnlib.engines.gpu import launch
from nnlib.engines.gpu.formula_source import WARP, write_kernel
from nnlib.engines.gpu.tuned.shapes import empty
from nnlib.reference import formulas as reference
from nnlib.reference.formula_tracing import trace_formula
from nnlib.reference.formulas import BoundFormula

_MOST_INPUTS, _MOST_AXES = 16, 6
_LONG_ROW, _MANY_ROWS = 2**14, 2**10
"""A few long rows would leave all but a few warps idle."""

_Strided = tuple[ArrayShape, ArrayShape]
"""An array's shape and strides."""


_broadcast_shapes = functools.lru_cache(1024)(np.broadcast_shapes)


class _FormulaLaunch(NamedTuple):
    source: str
    threads: int
    arguments: tuple[Any, ...]
    """The count of threads or rows, the constants and the layout."""


@implements(reference.evaluate, "gpu")
def evaluate(x: Array, formula: BoundFormula, *others: Array) -> Any:
    arrays = x, *others
    traced = trace_formula(formula, len(arrays)) if len(arrays) <= _MOST_INPUTS else None
    if traced is None or not all(type(array) is type(x) for array in others):
        return NotImplemented
    try:
        shape = _broadcast_shapes(*[array.shape for array in arrays])
    except ValueError:  # CuPy will say so
        return NotImplemented
    run = functools.partial(_run, formula)
    return run(arrays, shape) if traced.reduces_rows else reference.keeping_channels_last(run, arrays, shape)


def _run(formula: BoundFormula, arrays: tuple[Array, ...], shape: ArrayShape) -> Any:
    starts: list[Any] = [x.data for x in arrays]
    is_aligned = not any([start.ptr % launch.PACK_BYTES for start in starts])  # noqa: C419, since a list is faster
    plan = _plan(formula, arrays[0].dtype, is_aligned, shape, *[(x.shape, x.strides) for x in arrays])
    if plan is None:
        return NotImplemented
    y = empty(arrays[0], shape)
    count, *structs = plan.arguments
    launch.launch_generated(y, plan.source, plan.threads, (count, *starts, y, *structs))
    return y


def _merge_axes(shape: ArrayShape, strides: list[list[int]], keeps_rows: bool) -> list[tuple[int, ...]]:
    """Return each axis's size and then every input's stride, with those axes joined that continue each other."""
    *outer, last = zip(shape, *strides, strict=True)
    merged = [last]
    for size, *steps in reversed(outer):
        inner_size, *inner_steps = merged[0]
        may_join = len(merged) > 1 or not keeps_rows
        if may_join and steps == [inner_size * step for step in inner_steps]:
            merged[0] = size * inner_size, *inner_steps
        elif size > 1:
            merged.insert(0, (size, *steps))
    return merged


def _count_steps(array: _Strided, rank: int, itemsize: int) -> list[int]:
    shape, strides = array
    steps = [stride // itemsize if size > 1 else 0 for size, stride in zip(shape, strides, strict=True)]
    return [0] * (rank - len(shape)) + steps


def _can_pack(axes: list[tuple[int, ...]]) -> bool:
    """Whether each input is broadcast along the last axis, or lies along it in whole, aligned packs."""
    sizes, *strides = zip(*axes, strict=True)
    lanes = launch.PACKED.lanes
    return sizes[-1] % lanes == 0 and all(
        last == 0 or (last == 1 and not any(step % lanes for step in outer)) for *outer, last in strides
    )


@functools.lru_cache(4096)
def _plan(
    formula: BoundFormula, dtype: Any, is_aligned: bool, shape: ArrayShape, *arrays: _Strided
) -> _FormulaLaunch | None:
    traced = trace_formula(formula, len(arrays))
    if traced is None or not shape:
        return None
    element_strides = [_count_steps(array, len(shape), dtype.itemsize) for array in arrays]
    axes = _merge_axes(shape, element_strides, traced.reduces_rows)
    count = threads = math.prod(shape)
    if traced.reduces_rows:
        count //= shape[-1]
        threads = count * WARP
        is_broadcast = any(own[-1:] != shape[-1:] for own, _ in arrays)  # NumPy would sum one value of such an input
        if is_broadcast or (shape[-1] > _LONG_ROW and count < _MANY_ROWS):
            return None
    if len(axes) > _MOST_AXES:
        return None
    sizes, *strides = np.array(axes, "int64").T
    largest = max(threads, math.prod(shape), *(abs(steps) @ sizes for steps in strides))
    build = launch.choose_build(dtype, largest, is_aligned and _can_pack(axes))
    sizes[-1] //= build.lanes
    for steps in strides:
        steps[-1] *= build.lanes
    if not traced.reduces_rows:
        count = threads = count // build.lanes
    with np.errstate(over="ignore"):
        constants = launch.as_struct([*traced.constants, 0], dtype)
    layout = launch.as_struct(np.concatenate([launch.pack_sizes(*sizes)[0].view("int64"), *strides]), "int64")
    kernel = write_kernel(traced.instructions, len(arrays), len(traced.constants) + 1, len(axes))
    return _FormulaLaunch(build.with_headers(kernel), threads, (launch.pack_sizes(count)[0], constants, layout))
