"""Recurrent layers of H units.

x is the input after its dense layer: (N, T, gates * H), or (T, N, gates * H) with `time_first`. `kernel` is the
recurrent one: (gates * H, H). The first states `h` and `c` are (N, H), and zero if left out. Each function returns the
state h after every step, the last states, and `steps` for its backward function.

- `mask` and `carry` have a number for each step of each sample. Where `mask` is 0, the states stay as they are; before
  the first other step, the output is 0. `carry` multiplies the states before a step, so 0 starts a new sequence.
- With `backwards` the last step is taken first. Each result still stands at the place of its input.
- `activation` and `gate` name functions of `nnlib.layers.cells`, and `slope` is that of "hard_sigmoid" or "leaky_relu".
- In training, a share `dropout` of the state is hidden from the kernel: the same cells at every step.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from nnlib.common.arrays import Array, Generator, namespace
from nnlib.common.dispatch import Mode, mode, tunable, using
from nnlib.common.forking import postponing_forks
from nnlib.layers import cells, noise
from nnlib.layers.cells import Cell, States

__all__ = ["gru", "gru_backward", "lstm", "lstm_backward", "rnn", "rnn_backward"]


@dataclass
class Steps:
    """A recurrent layer's inputs, with time first, and what each step has cached for the backward pass."""

    x: Array
    initial_states: Sequence[Array | None]
    is_unmasked: Array | None
    carry: Array | None
    order: range
    time_first: bool
    units: int
    caches: list[States] = field(default_factory=list)
    records: Any = None
    """What a tuned kernel keeps in place of `caches`."""
    cell: Cell = field(init=False)

    def draw_dropout_mask(self, rate: float, training: bool, rng: Generator | None) -> Array | None:
        return noise.dropout(self.zeros() + 1, rate=rate, training=training, rng=rng)[1] if rate else None

    def zeros(self) -> Array:
        return namespace(self.x).zeros((self.x.shape[1], self.units), self.x.dtype)

    def swap_time_axis(self, sequence: Array) -> Array:
        """Go between the caller's order of axes and time first."""
        return sequence if self.time_first else sequence.swapaxes(0, 1)

    def zero_leading_masked(self, sequence: Array) -> Array:
        """Zero what comes before each sample's first unmasked step."""
        if self.is_unmasked is None or self.initial_states[0] is None:
            return sequence
        started = self.is_unmasked[:: self.order.step].cumsum(axis=0)[:: self.order.step] > 0
        return namespace(sequence).where(started, sequence, 0)


def prepare_steps(
    x: Array,
    kernel: Array,
    gates: int,
    initial_states: Sequence[Array | None],
    flags: Sequence[Array | None],
    backwards: bool,
    time_first: bool,
) -> Steps:
    units = kernel.shape[1]
    if x.ndim != 3 or not x.shape[2] == len(kernel) == gates * units:
        raise ValueError(f"with {gates} gates, a kernel of {kernel.shape} does not fit an input of {x.shape}")
    samples = x.shape[1 if time_first else 0]
    for state in initial_states:
        if state is not None and state.shape not in ((samples, units), (1, samples, units)):
            raise ValueError(f"a first state has shape {state.shape}, but must have {(samples, units)}")
    for flag in flags:
        if flag is not None and flag.shape != x.shape[:2]:
            raise ValueError(f"a mask or carry has shape {flag.shape}, but the input has the steps {x.shape[:2]}")
    mask, carry = flags
    if not time_first:
        x = x.swapaxes(0, 1)
        mask = None if mask is None else mask.swapaxes(0, 1)
        carry = None if carry is None else carry.swapaxes(0, 1)
    is_unmasked = None if mask is None else mask[..., None] != 0
    carry = None if carry is None else carry[..., None]
    order = range(len(x))[::-1] if backwards else range(len(x))
    return Steps(x, initial_states, is_unmasked, carry, order, time_first, units)


def forward_through_time(steps: Steps, cell: Cell) -> tuple[Array, States]:
    steps.cell = cell
    # Without the caches, each step reuses the memory of the one before.
    y, states = run_steps(steps.x, steps, mode.get() is not Mode.PREDICTING)
    return steps.swap_time_axis(steps.zero_leading_masked(y)), states


@tunable
@postponing_forks()
def run_steps(x: Array, steps: Steps, keep_caches: bool) -> tuple[Array, States]:
    """Return h after every step of `x`, which is `steps.x`, and the last states."""
    xp = namespace(x)
    states = tuple(
        steps.zeros() if initial is None else initial.reshape(-1, steps.units) for initial in steps.initial_states
    )
    y = xp.empty((*x.shape[:2], steps.units), x.dtype)
    for t in steps.order:
        previous = states if steps.carry is None else tuple(state * steps.carry[t] for state in states)
        if keep_caches:
            states, cache = steps.cell.forward(x[t], previous)
            steps.caches.append(cache)
        else:
            states = steps.cell.advance(x[t], previous)
        if steps.is_unmasked is not None:
            states = tuple(
                xp.where(steps.is_unmasked[t], new, kept) for new, kept in zip(states, previous, strict=True)
            )
        y[t] = states[0]
    return y, states


def backward_through_time(douts: Sequence[Array | None], steps: Steps) -> tuple[Array | None, ...]:
    dy, *dlast_states = douts
    dy = None if dy is None else steps.zero_leading_masked(steps.swap_time_axis(dy))
    dstates = tuple(steps.zeros() if d is None else d for d in dlast_states)
    dx, dweights, dstates = run_steps_backward(steps.x, steps, dy, dstates)
    dinitial_states = (
        None if initial is None else d.reshape(initial.shape)
        for initial, d in zip(steps.initial_states, dstates, strict=True)
    )
    return steps.swap_time_axis(dx), *dweights, *dinitial_states


@tunable
@postponing_forks()
def run_steps_backward(
    x: Array, steps: Steps, dy: Array | None, dstates: States
) -> tuple[Array, tuple[Array | None, ...], States]:
    """Return dx, the weights' gradients, and those of the first states."""
    if not steps.caches:  # an edited `predict` takes a gradient after all
        with using(Mode.REFERENCE):
            run_steps(x, steps, True)
    xp = namespace(x)
    terms = []
    dx = xp.empty(x.shape, x.dtype)
    for t, cache in zip(reversed(steps.order), reversed(steps.caches), strict=True):
        dnew = dstates if dy is None else (dstates[0] + dy[t], *dstates[1:])
        taken = dnew if steps.is_unmasked is None else tuple(xp.where(steps.is_unmasked[t], d, 0) for d in dnew)
        dx[t], dstates, term = steps.cell.backward(taken, cache)
        if steps.is_unmasked is not None:  # a sum, since a convolutional cell also reads its masked neighbours
            dstates = tuple(d + xp.where(steps.is_unmasked[t], 0, kept) for d, kept in zip(dstates, dnew, strict=True))
        dstates = dstates if steps.carry is None else tuple(d * steps.carry[t] for d in dstates)
        terms.append(term)
    return dx, steps.cell.weight_gradients(*map(xp.concatenate, zip(*terms, strict=True))), dstates


def rnn(
    x: Array,
    kernel: Array,
    h: Array | None = None,
    mask: Array | None = None,
    carry: Array | None = None,
    *,
    activation: str = "tanh",
    slope: float = 0.2,
    backwards: bool = False,
    time_first: bool = False,
    dropout: float = 0.0,
    training: bool = False,
    rng: Generator | None = None,
) -> tuple[Array, Array, Steps]:
    """Run a simple RNN over the steps: h = activation(x + kernel h_prev)."""
    steps = prepare_steps(x, kernel, 1, [h], [mask, carry], backwards, time_first)
    dropout_mask = steps.draw_dropout_mask(dropout, training, rng)
    cell = cells.SimpleCell(kernel, dropout_mask, cells.get_activation(activation, slope))
    y, (h,) = forward_through_time(steps, cell)
    return y, h, steps


def rnn_backward(douts: Sequence[Array | None], steps: Steps) -> tuple[Array | None, ...]:
    """Return the gradients of `rnn`: (dx, dkernel, dh), from a gradient per result, None for an unused one."""
    return backward_through_time(douts, steps)


def lstm(
    x: Array,
    kernel: Array,
    h: Array | None = None,
    c: Array | None = None,
    mask: Array | None = None,
    carry: Array | None = None,
    *,
    activation: str = "tanh",
    gate: str = "sigmoid",
    slope: float = 0.2,
    backwards: bool = False,
    time_first: bool = False,
    dropout: float = 0.0,
    training: bool = False,
    rng: Generator | None = None,
) -> tuple[Array, Array, Array, Steps]:
    """Run an LSTM over the steps.

    x + kernel h_prev is split into i, f, g and o. Then c = gate(f) c_prev + gate(i) activation(g), and
    h = gate(o) activation(c).
    """
    steps = prepare_steps(x, kernel, 4, [h, c], [mask, carry], backwards, time_first)
    functions = cells.get_activation(activation, slope), cells.get_activation(gate, slope)
    cell = cells.LstmCell(kernel, steps.draw_dropout_mask(dropout, training, rng), *functions)
    y, (h, c) = forward_through_time(steps, cell)
    return y, h, c, steps


def lstm_backward(douts: Sequence[Array | None], steps: Steps) -> tuple[Array | None, ...]:
    """Return the gradients of `lstm`: (dx, dkernel, dh, dc), from a gradient per result, None for an unused one."""
    return backward_through_time(douts, steps)


def gru(
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    h: Array | None = None,
    mask: Array | None = None,
    carry: Array | None = None,
    *,
    reset_after: bool = False,
    activation: str = "tanh",
    gate: str = "sigmoid",
    slope: float = 0.2,
    backwards: bool = False,
    time_first: bool = False,
    dropout: float = 0.0,
    training: bool = False,
    rng: Generator | None = None,
) -> tuple[Array, Array, Steps]:
    """Run a GRU over the steps.

    x + kernel h_prev + bias is split into z, r and g. Then h = gate(z) h_prev + (1 - gate(z)) activation(g).
    For g, gate(r) multiplies h_prev before the kernel, or with `reset_after` the product and the bias.
    """
    steps = prepare_steps(x, kernel, 3, [h], [mask, carry], backwards, time_first)
    functions = cells.get_activation(activation, slope), cells.get_activation(gate, slope)
    cell = cells.GruCell(kernel, steps.draw_dropout_mask(dropout, training, rng), *functions, bias, reset_after)
    y, (h,) = forward_through_time(steps, cell)
    return y, h, steps


def gru_backward(douts: Sequence[Array | None], steps: Steps) -> tuple[Array | None, ...]:
    """Return the gradients of `gru`: (dx, dkernel, dbias, dh), from a gradient per result, None for an unused one."""
    return backward_through_time(douts, steps)
