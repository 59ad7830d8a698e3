"""Unrolls a recurrent layer into ops for each step.

That is needed for an activation that the recurrent ops lack, such as softmax or a plug-in's.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nnlib.graph import Param, Tensor, ops
from translator.common.errors import TranslationError
from translator.keras.lowering.table import Build, Call, insert_axes, known_size

_MAX_STEPS = 1000


@dataclass(frozen=True)
class _Cell:
    """One step, with the formulas of nnlib.layers.cells."""

    call: Call
    op: ops.Stepwise
    functions: Mapping[str, Build]
    weights: Sequence[Param | None]
    """The recurrent kernel, and for a GRU its bias."""
    keep: Tensor | None
    """The dropout factor of the state where it meets the kernel."""

    def step(self, x: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        h_prev = self._multiply(states[0], self.keep) if self.keep else states[0]
        if isinstance(self.op, ops.Gru):
            return [self._gru(x, states[0], h_prev, self.op.reset_after)]
        sums = self._add(x, self._product(h_prev))
        if isinstance(self.op, ops.Rnn):
            return [self._activation(sums)]
        i, f, g, o = self._split(sums)
        c = self._add(self._multiply(self._gate(f), states[1]), self._multiply(self._gate(i), self._activation(g)))
        return [self._multiply(self._gate(o), self._activation(c)), c]

    def _gru(self, x: Tensor, h_prev: Tensor, h_dropped: Tensor, reset_after: bool) -> Tensor:
        x_z, x_r, x_h = self._split(x)
        h_z, h_r, h_h = self._split(self._product(h_dropped))
        z = self._gate(self._add(x_z, h_z))
        r = self._gate(self._add(x_r, h_r))
        memory = self._multiply(r, h_h) if reset_after else self._split(self._product(self._multiply(r, h_dropped)))[2]
        candidate = self._activation(self._add(x_h, memory))
        return self._add(self._multiply(z, h_prev), self._multiply(self.call.apply(ops.Rescale(-1, 1), z), candidate))

    def _activation(self, x: Tensor) -> Tensor:
        y: Tensor = self.functions["activation"](self.call, x)
        return y

    def _gate(self, x: Tensor) -> Tensor:
        y: Tensor = self.functions["gate"](self.call, x)
        return y

    def _product(self, h: Tensor) -> Tensor:
        op = ops.Conv(padding="same", channels_last=True) if isinstance(self.op, ops.ConvLstm) else ops.Dense()
        return self.call.apply(op, h, *self.weights)

    def _split(self, x: Tensor) -> tuple[Tensor, ...]:
        return self.call.apply_multi(ops.Split(self.op.gates), x)

    def _add(self, a: Tensor, b: Tensor) -> Tensor:
        return self.call.apply(ops.Add(), a, b)

    def _multiply(self, a: Tensor, b: Tensor) -> Tensor:
        return self.call.apply(ops.Multiply(), a, b)


def drop_time_axis(call: Call, step: Tensor, axis: int) -> Tensor:
    """Return the only step of a sequence."""
    is_vector = axis == 1 and step.rank == 3
    return call.apply(ops.Flatten() if is_vector else ops.Flatten(axis, axis + 2), step)


def _unstack(call: Call, x: Tensor, axis: int) -> list[Tensor]:
    count = x.shape[axis]
    if count is None:
        raise TranslationError("its activation needs the steps unrolled. Give their number with --input-shape")
    if count > _MAX_STEPS:
        raise TranslationError(f"its activation unrolls its {count:,} steps, and the limit is {_MAX_STEPS:,}")
    parts = call.apply_multi(ops.Split(count, axis), x) if count > 1 else [x]
    return [drop_time_axis(call, part, axis) for part in parts]


def unroll(
    call: Call,
    op: ops.Stepwise,
    functions: Mapping[str, Build],
    x: Tensor,
    weights: Sequence[Param | None],
    initial_states: Sequence[Tensor],
    mask: Tensor | None,
) -> list[Tensor]:
    """Return what `op` would, but with `functions` as its activation and gate."""
    time_axis = 0 if isinstance(op, ops.Recurrent) and op.time_first else 1
    steps = _unstack(call, x, time_axis)
    step_masks = _unstack(call, insert_axes(call, mask, -1, x.rank - mask.rank), time_axis) if mask else []
    like_state = call.apply(ops.StridedSlice(x.rank - 2, 0, known_size(x, -1) // op.gates), steps[0])
    zeros = call.apply(ops.Rescale(0, 0), call.apply(ops.StopGradient(), like_state))
    keep = None
    if op.dropout:
        keep = call.apply(ops.Dropout(op.dropout, training=op.training), call.apply(ops.Rescale(1, 1), zeros))
    cell = _Cell(call, op, functions, weights, keep)
    states = list(initial_states) or [zeros] * op.states
    y = zeros
    outputs = {}
    times = range(len(steps))
    for t in reversed(times) if op.backwards else times:
        new_states = cell.step(steps[t], states)
        if step_masks:
            where_live = functools.partial(call.apply, ops.Where(), step_masks[t])
            y = where_live(new_states[0], y)
            states = list(map(where_live, new_states, states))
        else:
            y = new_states[0]
            states = new_states
        outputs[t] = insert_axes(call, y, time_axis)
    sequence = call.apply(ops.Concat(time_axis), *map(outputs.get, sorted(outputs))) if len(steps) > 1 else outputs[0]
    return [sequence, *states]
