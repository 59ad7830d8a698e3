"""A recurrent layer in one launch, or if its kernel is large, in a launch and a product by cuBLAS for each step."""

from collections.abc import Callable
from typing import Any, NamedTuple

from nnlib.common.arrays import Array, namespace
from nnlib.common.dispatch import implements
from nnlib.engines.gpu import blas
from nnlib.engines.gpu.launch import launch_blocks
from nnlib.engines.gpu.tuned.shapes import count_multiprocessors, empty
from nnlib.layers import recurrent
from nnlib.layers.cells import States
from nnlib.layers.plain_cells import CellKind, PlainCell, find_plain_cell, fit_gradients
from nnlib.layers.recurrent import Steps

_MOST_WEIGHTS_READ = 2**19
"""The most weights that one multiprocessor reads in a step. Each sample's block reads all of them."""
_FEW_WEIGHTS = 2**14
_THREADS_FOR_FEW, _MOST_THREADS = 256, 512

_Product = tuple[Array, Array, Array]
"""Two factors, and where their product goes."""


class _StepRecords(NamedTuple):
    """What each step keeps, as `recurrent.cu` describes it."""

    gates: Array
    dropped: Array
    previous: Array
    extra: Array


class _Layer:
    def __init__(self, steps: Steps, cell: PlainCell) -> None:
        self._steps = steps
        self._cell = cell
        self._xp = namespace(steps.x)
        self._shape = steps.x.shape[1], steps.units
        self._factors = tuple(map(self._contiguous, (steps.is_unmasked, steps.carry, cell.dropout_mask)))
        self._parts = cell.kernel_parts()
        waves = -(-steps.x.shape[1] // count_multiprocessors(steps.x))
        self._multiplies_itself = waves * cell.kernel.size <= _MOST_WEIGHTS_READ

    def forward(self, keeps_records: bool) -> tuple[Array, States, _StepRecords]:
        """Return h after every step, the last states, and the records. Unless they are kept, those are of one step."""
        steps = self._steps
        cell = self._cell
        x = self._xp.ascontiguousarray(self._steps.x)
        kept = len(x) if keeps_records else 1
        y = empty(x, (len(x), *self._shape))
        records = _StepRecords(empty(x, (kept, *x.shape[1:])), *(empty(x, (kept, *self._shape)) for _ in range(3)))
        states = tuple(steps.zeros() if s is None else s.reshape(self._shape).copy() for s in steps.initial_states)

        def find_product(t: int, part: int) -> _Product:
            rows = self._parts[part]
            source = records.extra if part else records.dropped
            return source[t % kept], cell.kernel[rows].T, records.gates[t % kept, :, rows]

        weights = cell.kernel.T if self._multiplies_itself else None
        arguments = x, weights, cell.bias, *self._factors, *_as_pair(states), y, *records
        self._run_stages("recurrent", arguments, steps.order, keeps_records, find_product)
        return y, states, records

    def backward(self, records: _StepRecords, dy: Array | None, dstates: States) -> tuple[Array, Any, States]:
        """Return dx, the weights' gradients, and those of the first states."""
        cell = self._cell
        dstates = tuple(dstate.copy() for dstate in dstates)
        dx = empty(records.gates, records.gates.shape)
        dproducts = empty(dx, dx.shape) if cell.kind is CellKind.GRU_RESET_AFTER else dx
        dinputs = [empty(dx, self._shape) for _ in self._parts]

        def find_product(t: int, turn: int) -> _Product:
            part = -1 - turn
            rows = self._parts[part]
            return dproducts[t, :, rows], cell.kernel[rows], dinputs[part]

        weights = cell.kernel if self._multiplies_itself else None
        gradients = *_as_pair(dstates), dx, dproducts, *_as_pair(dinputs)
        arguments = self._contiguous(dy), weights, *self._factors, *records, *gradients
        self._run_stages("recurrent_backward", arguments, self._steps.order[::-1], True, find_product)
        return dx, cell.weight_gradients(dproducts, records.dropped, records.extra), dstates

    def _run_stages(
        self,
        kernel: str,
        arguments: tuple[Any, ...],
        order: range,
        keeps_records: bool,
        find_product: Callable[[int, int], _Product],
    ) -> None:
        samples, units = self._shape
        threads = _THREADS_FOR_FEW if self._cell.kernel.size <= _FEW_WEIGHTS else _MOST_THREADS
        settings = self._cell.kind, self._cell.slope, self._cell.is_relu

        def launch_stages(first: int, stop: int) -> None:
            stages = first, stop, len(order), samples, units, order.step < 0, keeps_records
            launch_blocks(kernel, samples, threads, units, *arguments, stages, settings)

        last = len(order) * len(self._parts)
        if self._multiplies_itself:
            launch_stages(0, last + 1)
            return
        for stage in range(last):
            launch_stages(stage, stage + 1)
            number, turn = divmod(stage, len(self._parts))
            blas.multiply(*(matrix[None] for matrix in find_product(order[number], turn)))
        launch_stages(last, last + 1)

    def _contiguous(self, sequence: Array | None) -> Array | None:
        return None if sequence is None else self._xp.ascontiguousarray(sequence, self._steps.x.dtype)


def _as_pair(arrays: Any) -> tuple[Array, Array | None]:
    return arrays[0], arrays[1] if len(arrays) > 1 else None


@implements(recurrent.run_steps, "gpu")
def run_steps(_x: Array, steps: Steps, keep_caches: bool) -> Any:
    cell = find_plain_cell(steps)
    if cell is None:
        return NotImplemented
    y, states, records = _Layer(steps, cell).forward(keep_caches)
    steps.records = records if keep_caches else None
    return y, states


@implements(recurrent.run_steps_backward, "gpu")
def run_steps_backward(_x: Array, steps: Steps, dy: Array | None, dstates: States) -> Any:
    cell = find_plain_cell(steps)
    if cell is None or not fit_gradients(steps, dy, dstates):
        return NotImplemented
    layer = _Layer(steps, cell)
    return layer.backward(steps.records or layer.forward(keeps_records=True)[2], dy, dstates)
