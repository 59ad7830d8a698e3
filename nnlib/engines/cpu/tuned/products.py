"""Planning the products of stacks of matrices, which are read in place in any order of their axes."""

import math
from typing import Any

import numpy as np

from nnlib.common.arrays import Array, ArrayShape
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.tuned.copying import contiguous
from nnlib.engines.cpu.tuned.gemm import panels_for
from nnlib.engines.cpu.tuned.tasks import (
    cache_plan,
    ceil_div,
    even_ranges,
    grid_offsets,
    make_table,
    split_into_tasks,
    target_task_count,
)
from nnlib.reference import products as reference

_MOST_ROWS, _FEWEST_ROWS = 256, 48
"""Of a piece. Each packs the right-hand matrix anew."""
_NARROW, _THREADED_BLAS = 4, 2**16
"""With fewer rows or columns, packing costs more than the product. BLAS takes those that it keeps to one thread."""


@implements(reference.multiply_matrices, "cpu")
def multiply_matrices(a: Array, b: Array) -> Any:
    if type(b) is not np.ndarray:
        return NotImplemented
    if a.ndim < 2 or a.ndim != b.ndim or a.shape[:-2] != b.shape[:-2] or a.shape[-1] != b.shape[-2]:
        return NotImplemented
    rows, columns = a.shape[-2], b.shape[-1]
    if min(rows, columns) < _NARROW and rows * columns * a.shape[-1] < _THREADED_BLAS:
        return NotImplemented
    a, a_memory = _with_memory(a)
    b, b_memory = _with_memory(b if b.itemsize in b.strides[-2:] else b.copy())
    tasks, plan = _plan(a.shape, b.shape[-1], a.strides, b.strides)
    y = memory.empty((*a.shape[:-1], b.shape[-1]))
    run("stacked_product", tasks, a_memory, b_memory, y, *plan)
    return y


def _with_memory(x: Array) -> tuple[Array, Array]:
    """Return `x`, or a copy if it has gaps, and a contiguous view of the same memory."""
    ordered = x.transpose(sorted(range(x.ndim), key=x.strides.__getitem__, reverse=True))
    if ordered.flags.c_contiguous:
        return x, ordered
    x = contiguous(x)
    return x, x


@cache_plan
def _plan(shape: ArrayShape, columns: int, *byte_strides: ArrayShape) -> tuple[int, tuple[object, ...]]:
    *stack, rows, depth = shape
    (*a_stack, a_stride, a_step), (*b_stack, b_step, b_stride) = (np.array(each) // 4 for each in byte_strides)
    _, width, height = panels_for(columns)
    count = math.prod(stack)
    wanted = min(ceil_div(target_task_count(), count), rows // _FEWEST_ROWS)
    starts, lengths = even_ranges(rows, max(wanted, ceil_div(rows, _MOST_ROWS)), height)
    a_starts, b_starts = (grid_offsets(stack, strides)[:, None] for strides in (a_stack, b_stack))
    out_starts = (np.arange(count)[:, None] * rows + starts) * columns
    pieces = make_table(a_starts + starts * a_stride, b_starts, out_starts, lengths)
    tasks, per_task = split_into_tasks(len(pieces), int(lengths[0]) * (depth + columns))
    strides = map(int, (a_stride, a_step, b_step, b_stride))
    return tasks, (pieces, len(pieces), per_task, depth, columns, *strides, width, height)
