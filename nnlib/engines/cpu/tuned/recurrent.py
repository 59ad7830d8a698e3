"""Whole recurrent layers with the usual activations, and for the others an LSTM's gates in one pass."""

from typing import Any, NamedTuple

import numpy as np

from nnlib.common import array_cache
from nnlib.common.arrays import Array
from nnlib.common.dispatch import implements
from nnlib.common.dtypes import FLOAT32
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run, thread_count
from nnlib.engines.cpu.tuned.copying import contiguous, contiguous_or_none
from nnlib.engines.cpu.tuned.gemm import panels_for
from nnlib.engines.cpu.tuned.tasks import ceil_div, split_into_tasks
from nnlib.layers import recurrent
from nnlib.layers.cells import States
from nnlib.layers.plain_cells import CellKind, PlainCell, find_plain_cell, fit_gradients
from nnlib.layers.recurrent import Steps
from nnlib.reference import recurrent as reference

_MOST_TASK_SAMPLES = 48
# A task reads the whole kernel at each step. Beyond the cache that pays only with many samples; with fewer, `predict`
# does better to share out each step's product among the threads.
_CACHED_KERNEL, _MANY_SAMPLES = 2**18, 32


class _Records(NamedTuple):
    """What `kernels.recurrent` keeps of each step."""

    gates: Array
    dropped: Array
    previous: Array | None
    extra: Array | None


class _WholeLayer:
    """A layer in the terms of `kernels.recurrent`."""

    def __init__(self, steps: Steps, cell: PlainCell) -> None:
        self._steps = steps
        self._cell = cell
        self._length, self._samples, self._columns = steps.x.shape
        rounds = ceil_div(self._samples, _MOST_TASK_SAMPLES * thread_count())
        per_task = ceil_div(self._samples, rounds * thread_count())
        self._tasks = ceil_div(self._samples, per_task)
        self._flags = _samples_first(steps.is_unmasked), _samples_first(steps.carry), cell.dropout_mask
        self._settings = (
            cell.kind, cell.slope, cell.is_relu, steps.order.step < 0,
            self._samples, self._length, steps.units, self._columns, per_task,
        )  # fmt: skip

    def forward(self, keeps_records: bool) -> tuple[Array, States, _Records]:
        """Return h after every step, the last states, and the records. Unless they are kept, those are of one step."""
        units = self._steps.units
        kept = self._length if keeps_records else 1
        h = memory.empty((self._samples, units))
        c = memory.empty(h.shape) if self._cell.kind is CellKind.LSTM else None
        has_own_copy = keeps_records or self._cell.dropout_mask is not None
        dropped = self._allocate(kept, units) if has_own_copy else h
        previous = extra = None
        if self._cell.kind is not CellKind.SIMPLE:
            previous, extra = self._allocate(kept, units), self._allocate(kept, units)
        records = _Records(self._allocate(kept, self._columns), dropped, previous, extra)
        first_h, first_c = _as_pair([contiguous_or_none(state) for state in self._steps.initial_states])
        y = self._allocate(self._length, units)
        run(
            "recurrent_forward", self._tasks, _samples_first(self._steps.x), *self._flags, *records, *self._settings,
            *self._pack_kernel(transposed=True), self._cell.bias, keeps_records, first_h, first_c, h, c, y,
        )  # fmt: skip
        return y.swapaxes(0, 1), (h,) if c is None else (h, c), records

    def backward(self, records: _Records, dy: Array | None, dstates: States) -> tuple[Array, Any, States]:
        """Return dx, the weights' gradients, and those of the first states."""
        dh, dc = _as_pair([dstate.reshape(self._samples, self._steps.units).copy() for dstate in dstates])
        dx = self._allocate(self._length, self._columns)
        dproducts = memory.empty(dx.shape) if self._cell.kind is CellKind.GRU_RESET_AFTER else dx
        run(
            "recurrent_backward", self._tasks, _samples_first(dy), *self._flags, *records, *self._settings,
            *self._pack_kernel(transposed=False), dh, dc, np.empty_like(dh), dx, dproducts,
        )  # fmt: skip
        dweights = self._cell.weight_gradients(dproducts, records.dropped, records.extra)
        return dx.swapaxes(0, 1), dweights, (dh,) if dc is None else (dh, dc)

    def _pack_kernel(self, *, transposed: bool) -> tuple[Any, ...]:
        """Return the panels of the kernel's two parts, their width, and a tile's height."""
        kernel = self._cell.kernel
        cache = array_cache.cache_of(kernel)
        if cache is None:
            cache = {}
        key = _WholeLayer, self._cell.kind, transposed
        if key not in cache:
            parts = [kernel[rows].T if transposed else kernel[rows] for rows in self._cell.kernel_parts()]
            _, width, height = panels_for(parts[0].shape[1])
            first, second = _as_pair([_cut_into_panels(part, width) for part in parts])
            cache[key] = first, second, width, height
        return tuple(cache[key])

    def _allocate(self, steps: int, width: int) -> Array:
        return memory.empty((self._samples, steps, width))


def _as_pair(arrays: list[Any]) -> tuple[Array, Array | None]:
    return arrays[0], arrays[1] if len(arrays) > 1 else None


def _samples_first(sequence: Array | None) -> Array | None:
    return None if sequence is None else contiguous(sequence.swapaxes(0, 1).astype(FLOAT32, copy=False))


def _cut_into_panels(matrix: Array, width: int) -> Array:
    depth, columns = matrix.shape
    panels = memory.empty((ceil_div(columns, width), depth, width))
    panels[-1] = 0
    for panel, start in zip(panels, range(0, columns, width), strict=True):
        panel[:, : columns - start] = matrix[:, start : start + width]
    return panels


@implements(recurrent.run_steps, "cpu")
def run_steps(x: Array, steps: Steps, keep_caches: bool) -> Any:
    cell = find_plain_cell(steps)
    if cell is None or (not keep_caches and cell.kernel.size > _CACHED_KERNEL and x.shape[1] < _MANY_SAMPLES):
        return NotImplemented
    y, states, records = _WholeLayer(steps, cell).forward(keep_caches)
    steps.records = records if keep_caches else None
    return y, states


@implements(recurrent.run_steps_backward, "cpu")
def run_steps_backward(_x: Array, steps: Steps, dy: Array | None, dstates: States) -> Any:
    cell = find_plain_cell(steps)
    if cell is None or not fit_gradients(steps, dy, dstates):
        return NotImplemented
    layer = _WholeLayer(steps, cell)
    return layer.backward(steps.records or layer.forward(keeps_records=True)[2], dy, dstates)


@implements(reference.lstm_gates, "cpu")
def lstm_gates(x: Array, product: Array, c_prev: Array) -> Any:
    rows, units = c_prev.shape
    if not x.shape == product.shape == (rows, 4 * units):
        return NotImplemented
    h, c = memory.empty(c_prev.shape), memory.empty(c_prev.shape)
    tasks, per_task = split_into_tasks(rows, 4 * units)
    run("lstm_gates", tasks, contiguous(x), contiguous(product), contiguous(c_prev), h, c, rows, units, per_task)
    return h, c
