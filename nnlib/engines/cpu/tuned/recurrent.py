"""Whole recurrent layers with the usual activations, and for the others an LSTM's gates in one pass."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from nnlib.common import array_cache
from nnlib.common.arrays import Array
from nnlib.common.dispatch import implements
from nnlib.common.dtypes import FLOAT32
from nnlib.engines.cpu import limits, memory
from nnlib.engines.cpu.library import run, thread_count
from nnlib.engines.cpu.tuned.copying import contiguous
from nnlib.engines.cpu.tuned.gemm import panels_for
from nnlib.engines.cpu.tuned.tasks import ceil_div, split_into_tasks
from nnlib.layers import recurrent
from nnlib.layers.cells import ACTIVATIONS, GruCell, LstmCell, SimpleCell, States
from nnlib.layers.recurrent import Steps
from nnlib.reference import channels, convolution
from nnlib.reference import recurrent as reference

_MOST_TASK_SAMPLES = 48
# A task reads the whole kernel at each step. Beyond the cache that pays only with many samples; with fewer, the threads
# do better to share out each step's product.
_CACHED_KERNEL, _MANY_SAMPLES = 2**18, 32


class _Records(NamedTuple):
    """What `kernels.recurrent` keeps of each step."""

    gates: Array
    dropped: Array
    previous: Array | None
    extra: Array | None


class _WholeLayer:
    """A layer in the terms of `kernels.recurrent`."""

    def __init__(self, steps: Steps, cell: SimpleCell, kind: int, slope: float) -> None:
        self._steps = steps
        self._cell = cell
        self._kind = kind
        self._bias = cell.bias if isinstance(cell, GruCell) else None
        self._length, self._samples, self._columns = steps.x.shape
        rounds = ceil_div(self._samples, _MOST_TASK_SAMPLES * thread_count())
        per_task = ceil_div(self._samples, rounds * thread_count())
        self._tasks = ceil_div(self._samples, per_task)
        self._flags = _samples_first(steps.is_unmasked), _samples_first(steps.carry), cell.dropout_mask
        self._settings = (
            kind, slope, cell.act is ACTIVATIONS["relu"], steps.order.step < 0,
            self._samples, self._length, steps.units, self._columns, per_task,
        )  # fmt: skip

    def forward(self, kept: int) -> tuple[Array, States, _Records]:
        """Return h after every step, the last states, and the records of `kept` steps."""
        units = self._steps.units
        h, c = self._copy_states(self._steps.initial_states)
        previous, extra = (None if self._kind == limits.SIMPLE else self._allocate(kept, units) for _ in range(2))
        records = _Records(self._allocate(kept, self._columns), self._allocate(kept, units), previous, extra)
        y = self._allocate(self._length, units)
        run(
            "recurrent_forward", self._tasks, _samples_first(self._steps.x), *self._flags, *records, *self._settings,
            *self._packed_kernel(transposed=True), self._bias, kept, h, c, y,
        )  # fmt: skip
        return y.swapaxes(0, 1), (h,) if c is None else (h, c), records

    def backward(self, records: _Records, dy: Array | None, dstates: States) -> tuple[Array, Any, States]:
        """Return dx, the weights' gradients, and those of the first states."""
        dh, dc = self._copy_states(dstates)
        dx = self._allocate(self._length, self._columns)
        dproducts = memory.empty(dx.shape) if self._kind == limits.GRU_RESET_AFTER else dx
        run(
            "recurrent_backward", self._tasks, _samples_first(dy), *self._flags, *records, *self._settings,
            *self._packed_kernel(transposed=False), dh, dc, np.empty_like(dh), dx, dproducts,
        )  # fmt: skip
        dweights = self._weight_gradients(records, dproducts.reshape(-1, self._columns))
        return dx.swapaxes(0, 1), dweights, (dh,) if dc is None else (dh, dc)

    def _weight_gradients(self, records: _Records, dproducts: Array) -> tuple[Array | None, ...]:
        gradients = [
            convolution.backward_kernel(dproducts[:, rows], np.reshape(inputs, (len(dproducts), -1)), (), 1)
            for rows, inputs in zip(self._kernel_parts(), (records.dropped, records.extra), strict=False)
            if inputs is not None
        ]
        dkernel = np.concatenate(gradients)
        if not isinstance(self._cell, GruCell):
            return (dkernel,)
        return dkernel, None if self._bias is None else channels.sums(dproducts)

    def _kernel_parts(self) -> list[slice]:
        gated = 2 * self._steps.units
        return [slice(gated), slice(gated, None)] if self._kind == limits.GRU_RESET_BEFORE else [slice(None)]

    def _packed_kernel(self, *, transposed: bool) -> tuple[Any, ...]:
        """Return the panels of the kernel's two parts, their width, and a tile's height."""
        kernel = self._cell.kernel
        cache = array_cache.cache_of(kernel)
        cache, key = {} if cache is None else cache, (_WholeLayer, self._kind, transposed)
        if key not in cache:
            parts = [kernel[rows].T if transposed else kernel[rows] for rows in self._kernel_parts()]
            _, width, height = panels_for(parts[0].shape[1])
            first, second, *_ = *(_cut_into_panels(part, width) for part in parts), None
            cache[key] = first, second, width, height
        return tuple(cache[key])

    def _allocate(self, steps: int, width: int) -> Array:
        return memory.empty((self._samples, steps, width))

    def _copy_states(self, states: Any) -> tuple[Array, Array | None]:
        shape = self._samples, self._steps.units
        h, *rest = (np.zeros(shape, FLOAT32) if state is None else state.reshape(shape).copy() for state in states)
        return h, rest[0] if rest else None


def _samples_first(sequence: Array | None) -> Array | None:
    return None if sequence is None else contiguous(sequence.swapaxes(0, 1).astype(FLOAT32, copy=False))


def _cut_into_panels(matrix: Array, width: int) -> Array:
    depth, columns = matrix.shape
    panels = memory.empty((ceil_div(columns, width), depth, width))
    panels[-1] = 0
    for panel, start in zip(panels, range(0, columns, width), strict=True):
        panel[:, : columns - start] = matrix[:, start : start + width]
    return panels


def _are_float32(*arrays: Array | None) -> bool:
    return all(x is None or (type(x) is ndarray and x.dtype == FLOAT32) for x in arrays)


def _as_whole_layer(steps: Steps) -> _WholeLayer | None:
    """Return None for a layer that runs a step at a time."""
    cell: Any = steps.cell
    if type(cell) is GruCell:
        kind = limits.GRU_RESET_AFTER if cell.reset_after else limits.GRU_RESET_BEFORE
        if (bias := cell.bias) is not None and not (
            _are_float32(bias) and bias.strides == (4,) and len(bias) == len(cell.kernel)
        ):
            return None
    elif type(cell) in (SimpleCell, LstmCell):
        kind = limits.LSTM if type(cell) is LstmCell else limits.SIMPLE
    else:
        return None
    gate = ACTIVATIONS["sigmoid"] if kind == limits.SIMPLE else cell.gate
    if cell.act not in (ACTIVATIONS["tanh"], ACTIVATIONS["relu"]) or not (
        gate is ACTIVATIONS["sigmoid"] or gate.hard_slope
    ):
        return None
    if cell.kernel.size > _CACHED_KERNEL and steps.x.shape[1] < _MANY_SAMPLES:
        return None
    if not _are_float32(cell.kernel, cell.dropout_mask, *steps.initial_states):
        return None
    return _WholeLayer(steps, cell, kind, gate.hard_slope)


@implements(recurrent.run_steps, "cpu")
def run_steps(x: Array, steps: Steps, keep_caches: bool) -> Any:
    layer = _as_whole_layer(steps)
    if layer is None:
        return NotImplemented
    y, states, records = layer.forward(len(x) if keep_caches else 1)
    steps.records = records if keep_caches else None
    return y, states


@implements(recurrent.run_steps_backward, "cpu")
def run_steps_backward(x: Array, steps: Steps, dy: Array | None, dstates: States) -> Any:
    layer, state_shape = _as_whole_layer(steps), (x.shape[1], steps.units)
    fits = (dy is None or dy.shape == (len(x), *state_shape)) and all(d.shape == state_shape for d in dstates)
    if layer is None or not fits or not _are_float32(*dstates):
        return NotImplemented
    return layer.backward(steps.records or layer.forward(len(x))[2], dy, dstates)


@implements(reference.lstm_gates, "cpu")
def lstm_gates(x: Array, product: Array, c_prev: Array) -> Any:
    rows, units = c_prev.shape
    if not x.shape == product.shape == (rows, 4 * units):
        return NotImplemented
    h, c = memory.empty(c_prev.shape), memory.empty(c_prev.shape)
    tasks, per_task = split_into_tasks(rows, 4 * units)
    run("lstm_gates", tasks, contiguous(x), contiguous(product), contiguous(c_prev), h, c, rows, units, per_task)
    return h, c
