"""Which recurrent layers the engines have kernels for: tanh or ReLU, with sigmoid or hard sigmoid gates."""

from enum import IntEnum
from typing import Any, NamedTuple

from nnlib.common.arrays import Array, namespace
from nnlib.layers.cells import ACTIVATIONS, GruCell, LstmCell, SimpleCell
from nnlib.layers.recurrent import Steps
from nnlib.reference import channels, convolution


class CellKind(IntEnum):
    """The kernels of both devices have these numbers."""

    SIMPLE = 0
    LSTM = 1
    GRU_RESET_AFTER = 2
    GRU_RESET_BEFORE = 3


class PlainCell(NamedTuple):
    kind: CellKind
    slope: float
    """That of hard sigmoid gates, or 0."""
    is_relu: bool
    kernel: Array
    bias: Array | None
    dropout_mask: Array | None

    def kernel_parts(self) -> list[slice]:
        """Return the rows of each product of a step. A GRU that resets first has one for its candidate."""
        gated = 2 * self.kernel.shape[1]
        return [slice(gated), slice(gated, None)] if self.kind is CellKind.GRU_RESET_BEFORE else [slice(None)]

    def weight_gradients(self, dproducts: Array, *inputs: Any) -> tuple[Array | None, ...]:
        """`inputs` are those of each part's product, at all steps."""
        dproducts = dproducts.reshape(-1, len(self.kernel))
        gradients = [
            convolution.backward_kernel(dproducts[:, rows], x.reshape(len(dproducts), -1), (), 1)
            for rows, x in zip(self.kernel_parts(), inputs, strict=False)
        ]
        dkernel = namespace(dproducts).concatenate(gradients)
        if self.kind in (CellKind.SIMPLE, CellKind.LSTM):
            return (dkernel,)
        return dkernel, None if self.bias is None else channels.sums(dproducts)


def are_like(x: Array, *arrays: Array | None) -> bool:
    """Whether those that are present have the type and the device of `x`."""
    return all(other is None or (type(other) is type(x) and other.dtype == x.dtype) for other in arrays)


def fit_gradients(steps: Steps, dy: Array | None, dstates: tuple[Array, ...]) -> bool:
    shape = steps.x.shape[1], steps.units
    fits = (dy is None or dy.shape == (len(steps.x), *shape)) and all(d.shape == shape for d in dstates)
    return fits and are_like(steps.x, *dstates)


def find_plain_cell(steps: Steps) -> PlainCell | None:
    """Return None for a layer that runs a step at a time, in array expressions."""
    cell: Any = steps.cell
    if type(cell) is GruCell:
        kind = CellKind.GRU_RESET_AFTER if cell.reset_after else CellKind.GRU_RESET_BEFORE
        bias = cell.bias
    elif type(cell) in (SimpleCell, LstmCell):
        kind = CellKind.LSTM if type(cell) is LstmCell else CellKind.SIMPLE
        bias = None
    else:
        return None
    gate = ACTIVATIONS["sigmoid"] if kind is CellKind.SIMPLE else cell.gate
    is_relu = cell.act is ACTIVATIONS["relu"]
    if not (is_relu or cell.act is ACTIVATIONS["tanh"]) or not (gate is ACTIVATIONS["sigmoid"] or gate.hard_slope):
        return None
    if not are_like(steps.x, cell.kernel, bias, cell.dropout_mask, *steps.initial_states):
        return None
    if bias is not None and (bias.shape != cell.kernel.shape[:1] or not bias.flags.c_contiguous):
        return None
    return PlainCell(kind, gate.hard_slope, is_relu, cell.kernel, bias, cell.dropout_mask)
