"""Recurrent layers in two launches a step, a product and its gates. A GRU that resets first takes four."""

from typing import Any, NamedTuple

from nnlib.common.arrays import Array, namespace
from nnlib.common.dispatch import implements
from nnlib.engines.gpu.launch import launch
from nnlib.engines.gpu.tuned.shapes import empty
from nnlib.layers import recurrent
from nnlib.layers.cells import States
from nnlib.layers.plain_cells import CellKind, PlainCell, find_plain_cell, fit_gradients
from nnlib.layers.recurrent import Steps


class _StepRecords(NamedTuple):
    """What each step keeps, as `recurrent.cu` describes it."""

    gates: Array
    dropped: list[Array]
    previous: list[Array]
    """An LSTM's c before the step, or a GRU's h."""
    extra: Array


def _at_step(sequence: Array | None, t: int) -> Array | None:
    return None if sequence is None else sequence[t]


class _Layer:
    def __init__(self, steps: Steps, cell: PlainCell) -> None:
        self._steps = steps
        self._cell = cell
        self._xp = namespace(steps.x)
        self._shape = steps.x.shape[1], steps.units
        self._mask, self._carry = map(self._contiguous, (steps.is_unmasked, steps.carry))
        self._settings = cell.kind, cell.slope, cell.is_relu
        self._matrices = [self._xp.ascontiguousarray(cell.kernel[rows]) for rows in cell.kernel_parts()]

    def forward(self, keeps_records: bool) -> tuple[Array, States, _StepRecords]:
        """Return h after every step, the last states, and the records. Unless they are kept, those are of one step."""
        steps, cell, x = self._steps, self._cell, self._xp.ascontiguousarray(self._steps.x)
        kept = len(x) if keeps_records else 1
        y = empty(x, (len(x), *self._shape))
        records = _StepRecords(empty(x, (kept, *x.shape[1:])), [], [], empty(x, (kept, *self._shape)))
        h, c, *_ = *(steps.zeros() if s is None else s.reshape(self._shape) for s in steps.initial_states), None
        for t in steps.order:
            gates, extra = records.gates[t % kept], records.extra[t % kept]
            h_prev, c_prev, dropped = self._prepare(t, h, c)
            g_product = None
            if cell.kind is CellKind.GRU_RESET_BEFORE:
                products = self._xp.dot(dropped, self._matrices[0].T)
                self._launch("gru_reset", x[t], products, cell.bias, dropped, gates, extra, self._settings)
                g_product = self._xp.dot(extra, self._matrices[1].T)
            else:
                self._xp.dot(dropped, self._matrices[0].T, out=gates)
            h, c = y[t], None if c is None else self._allocate_state()
            sums = x[t], gates, g_product, cell.bias, _at_step(self._mask, t)
            self._launch("recurrent_step", *sums, h_prev, c_prev, h, c, extra, self._settings)
            if keeps_records:
                records.dropped.append(dropped)
                records.previous.append(h_prev if c_prev is None else c_prev)
        h = h.copy()  # like the records, it is a part of y, which the caller may change
        return y.copy() if keeps_records else y, (h,) if c is None else (h, c), records

    def backward(self, records: _StepRecords, dy: Array | None, dstates: States) -> tuple[Array, Any, States]:
        """Return dx, the weights' gradients, and those of the first states."""
        cell, dy, order = self._cell, self._contiguous(dy), self._steps.order
        dh, dc, *_ = *(self._xp.array(dstate, order="C") for dstate in dstates), None
        dx = empty(dh, records.gates.shape)
        dproducts = empty(dx, dx.shape) if cell.kind is CellKind.GRU_RESET_AFTER else dx
        for t, dropped, previous in zip(order[::-1], records.dropped[::-1], records.previous[::-1], strict=True):
            kept = records.gates[t], previous, records.extra[t], _at_step(self._mask, t)
            gradients = dh, dc, dx[t], None if dproducts is dx else dproducts[t]
            self._launch("recurrent_step_backward", _at_step(dy, t), *kept, *gradients, self._settings)
            gate_rows, *candidate_rows = cell.kernel_parts()
            dreset = None
            if candidate_rows:
                dreset = self._xp.dot(dx[t][:, candidate_rows[0]], self._matrices[1])
                self._launch("gru_reset_backward", records.gates[t], dropped, dreset, dx[t], self._settings)
            ddropped = self._xp.dot(dproducts[t][:, gate_rows], self._matrices[0])
            factors = _at_step(self._carry, t), cell.dropout_mask
            self._launch("recurrent_prepare_backward", ddropped, dreset, *factors, dh, dc)
        dweights = cell.weight_gradients(dproducts, self._xp.concatenate(records.dropped[:: order.step]), records.extra)
        return dx, dweights, (dh,) if dc is None else (dh, dc)

    def _prepare(self, t: int, h: Any, c: Array | None) -> tuple[Array, Array | None, Array]:
        """Return the states after `carry`, and h after dropout too."""
        if self._carry is None and self._cell.dropout_mask is None:
            return h, c, h
        prepared = self._allocate_state(), None if c is None else self._allocate_state(), self._allocate_state()
        self._launch("recurrent_prepare", h, c, _at_step(self._carry, t), self._cell.dropout_mask, *prepared)
        return prepared

    def _launch(self, kernel: str, *arguments: Any) -> None:
        samples, units = self._shape
        launch(kernel, samples * units, units, *arguments)

    def _allocate_state(self) -> Array:
        return empty(self._steps.x, self._shape)

    def _contiguous(self, sequence: Array | None) -> Array | None:
        return None if sequence is None else self._xp.ascontiguousarray(sequence, self._steps.x.dtype)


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
