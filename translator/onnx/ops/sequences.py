"""Recurrent layers: ONNX's own where they mean the same, and else a Scan over the cell's formulas."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnlib.common import Array
from nnlib.graph import Op, ops
from translator.onnx.ops.arithmetic import find_largest
from translator.onnx.ops.windows import move_channels_first, move_channels_last
from translator.onnx.table import SPELLINGS, spells
from translator.onnx.wires import FLOAT, INTEGER, Wire, scan

_NATIVE_ACTIVATIONS = {"tanh": "Tanh", "sigmoid": "Sigmoid", "relu": "Relu", "hard_sigmoid": "HardSigmoid"}
_NATIVE_LAYERS: dict[type[Op], tuple[str, list[int]]] = {
    ops.Rnn: ("RNN", [0]),
    ops.Lstm: ("LSTM", [0, 3, 1, 2]),
    ops.Gru: ("GRU", [0, 1, 2]),
}
"""With which of our gates ONNX has in each place."""
_ACTIVATION_OPS = {
    **{kind.name: kind() for kind in (ops.Tanh, ops.Sigmoid, ops.Relu, ops.Elu, ops.Selu, ops.Softsign, ops.Softplus)},
    **{kind.name: kind() for kind in (ops.Exp, ops.Gelu, ops.Silu, ops.Mish)},
    "linear": ops.Rescale(),
}

Step = Callable[[Wire, list[Wire]], list[Wire]]
"""From a step's input and the states to the next states."""


@dataclass(frozen=True)
class Projected(Wire):
    """A dense layer's result. ONNX's recurrent layers have that layer inside them."""

    source: Wire | None = None
    kernel: Array | None = None
    bias: Array | None = None


def note_projection(op: ops.Dense, y: Wire, *operands: Wire | None) -> Wire:
    """Return a dense layer's result `y`, as Projected if a recurrent layer could take that layer in."""
    x, kernel, bias = operands
    if x and x.rank == 3 and op.axis % 3 == 2 and kernel and _are_stored(kernel, bias):
        return Projected(y.owner, y.name, y.dtype, y.shape, x, kernel.array, bias.array if bias else None)
    return y


def _are_stored(*weights: Wire | None) -> bool:
    return all(each.array is not None for each in weights if each)


def _activate(name: str, slope: float, x: Wire) -> Wire:
    op = _ACTIVATION_OPS.get(name) or (ops.HardSigmoid(slope) if name == "hard_sigmoid" else ops.Relu(slope))
    return SPELLINGS[type(op)](op, x)


def _step_lstm(op: Any, gates: Wire, c_prev: Wire, axis: int) -> list[Wire]:
    i, f, g, o = gates.split(axis, 4)
    i, f, o = (_activate(op.gate, op.slope, x) for x in (i, f, o))
    c = f * c_prev + i * _activate(op.activation, op.slope, g)
    return [o * _activate(op.activation, op.slope, c), c]


def _make_step(op: Any, kernel: Wire, bias: Wire | None) -> Step:
    units = kernel.shape[1] or 0

    def project(h: Wire, start: int = 0, stop: int | None = None) -> Wire:
        return h.op("Gemm", *(each.slice(0, start, stop) for each in filter(None, [kernel, bias])), transB=1)

    def step(x: Wire, states: list[Wire]) -> list[Wire]:
        h_prev = states[0]
        if isinstance(op, ops.Lstm):
            return _step_lstm(op, x + project(h_prev), states[1], 1)
        if isinstance(op, ops.Rnn):
            return [_activate(op.activation, op.slope, x + project(h_prev))]
        x_gates, x_g = x.split(1, [2 * units, units])
        z, r = _activate(op.gate, op.slope, x_gates + project(h_prev, 0, 2 * units)).split(1, 2)
        recurrent = r * project(h_prev, 2 * units) if op.reset_after else project(r * h_prev, 2 * units)
        return [z * h_prev + (1 - z) * _activate(op.activation, op.slope, x_g + recurrent)]

    return step


def _scan(op: Any, step: Step, x: Wire, states: list[Wire], mask: Wire | None, carry: Wire | None) -> list[Wire]:
    """Return the sequence and the last states. Time comes first, and `mask` and `carry` broadcast against a state."""

    def advance(previous: list[Wire], entries: list[Wire]) -> list[Wire]:
        previous = [state * entries[-1] if carry else state for state in previous]
        following = step(entries[0], previous)
        if mask:
            following = [entries[1].where(new, old) for new, old in zip(following, previous, strict=True)]
        return [*following, following[0]]

    *last, y = scan(advance, states, list(filter(None, [x, mask, carry])), op.backwards)
    return [y, *last]


def _zero_leading_masked(op: Any, y: Wire, mask: Wire) -> Wire:
    return (mask.cast(FLOAT).op("CumSum", y.integers(0), reverse=int(op.backwards)) > 0).where(y, 0)


def _run_native(
    op: Any, x: Wire, kernel: Array, bias: Array | None, states: Sequence[Wire | None], mask: Wire | None
) -> list[Wire]:
    """Return the sequence, with time first, and the last states."""
    kind, order = _NATIVE_LAYERS[type(op)]
    rows, units = kernel.shape
    owner = x.owner

    def in_onnx_order(array: Array | None) -> Array:
        values = np.zeros(rows) if array is None else array
        return values.reshape(len(order), units, -1)[order].reshape(1, *values.shape)

    source, input_kernel, input_bias = (x.source, x.kernel, x.bias) if isinstance(x, Projected) else (x, None, None)
    assert source
    weights = {
        "W": in_onnx_order(np.eye(rows) if input_kernel is None else input_kernel),
        "R": in_onnx_order(kernel),
        "B": np.hstack([in_onnx_order(input_bias), in_onnx_order(bias)]),
    }
    activations = [op.activation] if kind == "RNN" else [op.gate, *[op.activation] * len(states)]
    options = {"activations": [_NATIVE_ACTIVATIONS[name] for name in activations], "hidden_size": units}
    if hard := activations.count("hard_sigmoid"):
        options |= {"activation_alpha": [float(op.slope)] * hard, "activation_beta": [0.5] * hard}
    if kind == "GRU":
        options["linear_before_reset"] = int(op.reset_after)
    constants = [owner.constant(array, FLOAT, f"{owner.layer}/{name}") for name, array in weights.items()]

    def run(steps: Wire, lengths: Wire | None = None) -> list[Wire]:
        inputs = [steps, *constants, lengths, *(state and state.reshape([1, -1, units]) for state in states)]
        direction = "reverse" if op.backwards else "forward"
        names = owner.add(kind, inputs, 1 + len(states), direction=direction, **options)
        y, *last = (Wire(owner, name, FLOAT) for name in names)
        return [y.squeeze(1), *(state.squeeze(0) for state in last)]

    steps = source if op.time_first else source.transpose([1, 0, 2])
    if not mask:
        return run(steps)
    first_states = [state.reshape([-1, units]) if state else 0 for state in states]
    return _skip_masked_steps(run, steps, mask.transpose([1, 0]) if op.time_first else mask, first_states, op.backwards)


def _skip_masked_steps(
    run: Callable[[Wire, Wire], list[Wire]],
    steps: Wire,
    mask: Wire,
    first_states: Sequence[Wire | int],
    backwards: bool,
) -> list[Wire]:
    """ONNX's layers take a length for each sample, and no mask (N, T). So the unmasked steps are moved to the start.

    Each step then gets the result of the latest unmasked one, or zeros if there has been none.
    """

    def take_steps(sequence: Wire, positions: Wire) -> Wire:
        samples = mask.size(0)
        rows = positions.transpose([1, 0]) * samples + samples.arange()
        return sequence.op("Flatten", axis=2).take(rows)

    is_step = mask.is_true().cast(INTEGER)
    lengths = is_step.reduce("Sum", [1])
    _, order = find_largest(is_step.cast(FLOAT), mask.size(1), 1)
    y, *last = run(take_steps(steps, order), lengths.squeeze(1).op("Max", 1).cast(np.dtype("int32")))
    taken = is_step.op("CumSum", 1, reverse=int(backwards))
    latest = lengths - taken if backwards else taken - 1
    has_started = taken > 0
    y = has_started.transpose([1, 0]).unsqueeze(2).where(take_steps(y, has_started.where(latest, 0)), 0)
    return [y, *((lengths > 0).where(new, first) for new, first in zip(last, first_states, strict=True))]


@spells(ops.Rnn, ops.Lstm, ops.Gru)
def _spell_recurrent(op: Any, x: Wire, kernel: Wire, *others: Wire | None) -> list[Wire]:
    def swap_time_axis(value: Wire) -> Wire:
        return value if op.time_first else value.transpose([1, 0, 2])

    bias, *initial, mask, carry = others if isinstance(op, ops.Gru) else (None, *others)
    has_native_activations = {op.activation, getattr(op, "gate", "sigmoid")} <= _NATIVE_ACTIVATIONS.keys()
    if has_native_activations and not carry and kernel.array is not None and _are_stored(bias):
        y, *last = _run_native(op, x, kernel.array, bias.array if bias else None, initial, mask)
        return [swap_time_axis(y), *last]
    units = kernel.shape[1] or 0
    zeros = x.like(0).expand([x.size(1 if op.time_first else 0), units])
    states = [state.reshape([-1, units]) if state else zeros for state in initial]
    mask = mask and swap_time_axis(mask.is_true().unsqueeze(2))
    carry = carry and swap_time_axis(carry.unsqueeze(2))
    y, *last = _scan(op, _make_step(op, kernel, bias), swap_time_axis(x), states, mask, carry)
    if mask and initial[0]:
        y = _zero_leading_masked(op, y, mask)
    return [swap_time_axis(y), *last]


@spells(ops.ConvLstm)
def _spell_conv_lstm(op: Any, x: Wire, kernel: Wire, h: Wire | None, c: Wire | None, mask: Wire | None) -> list[Wire]:
    _, filters, *window = kernel.shape
    spatial = range(2, x.rank - 1)
    pads = [((size or 1) - 1) // 2 for size in window] + [(size or 1) // 2 for size in window]

    def step(x: Wire, states: list[Wire]) -> list[Wire]:
        return _step_lstm(op, x + states[0].op("Conv", kernel, pads=pads), states[1], 1)

    to_steps = [1, 0, x.rank - 1, *spatial]
    zeros = x.like(0).expand([x.size(0), filters or 0, *map(x.size, spatial)])
    states = [move_channels_first(state) if state else zeros for state in (h, c)]
    mask = mask and mask.is_true().unsqueeze(*range(mask.rank, x.rank)).transpose(to_steps)
    y, *last = _scan(op, step, x.transpose(to_steps), states, mask, None)
    if mask and h:
        y = _zero_leading_masked(op, y, mask)
    return [y.transpose(np.argsort(to_steps).tolist()), *(move_channels_last(state, x.rank - 1) for state in last)]
