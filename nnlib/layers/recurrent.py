"""Recurrent layers of H units.

x is the input after its dense layer: (N, T, gates * H), or (T, N, gates * H) with `time_first`. `kernel` is the
recurrent one: (gates * H, H). The first states `h` and `c` are (N, H), and zero if left out. Each function returns the
state h after every step, the last states, and `steps` for its backward function.

- `mask` and `carry` have a number for each step of each sample. Where `mask` is 0, the states stay as they are; before
  the first other step, the output is 0. `carry` multiplies the states before a step, so 0 starts a new sequence.
- With `backwards` the last step is taken first. Each result still stands at the place of its input.
- `activation` and `gate` name functions of `nnlib.layers.cells`, and `slope` is that of "hard_sigmoid".
- In training, a share `dropout` of the state is hidden from the kernel: the same cells at every step.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from numpy.random import Generator

from nnlib.common.arrays import Array, namespace
from nnlib.common.forking import postponing_forks
from nnlib.layers import cells, noise
from nnlib.layers.cells import Cell, States

__all__ = ["gru", "gru_backward", "lstm", "lstm_backward", "rnn", "rnn_backward"]


@dataclass
class Steps:
    """Its arrays have time first."""

    x: Array
    firsts: Sequence[Array | None]
    live: Array | None
    carry: Array | None
    order: range
    time_first: bool
    units: int
    records: list[States] = field(default_factory=list)
    cell: Cell = field(init=False)

    def keep(self, rate: float, training: bool, rng: Generator | None) -> Array | None:
        return noise.dropout(self.zeros() + 1, rate=rate, training=training, rng=rng)[1] if rate else None

    def zeros(self) -> Array:
        return namespace(self.x).zeros((self.x.shape[1], self.units), self.x.dtype)

    def turned(self, sequence: Array) -> Array:
        """Go between the caller's order of axes and time first."""
        return sequence if self.time_first else sequence.swapaxes(0, 1)

    def blanked(self, sequence: Array) -> Array:
        """Zero what comes before each sample's first step."""
        if self.live is None or self.firsts[0] is None:
            return sequence
        started = self.live[:: self.order.step].cumsum(axis=0)[:: self.order.step] > 0
        return namespace(sequence).where(started, sequence, 0)


def _steps(
    x: Array,
    kernel: Array,
    gates: int,
    firsts: Sequence[Array | None],
    flags: Sequence[Array | None],
    backwards: bool,
    time_first: bool,
) -> Steps:
    units = kernel.shape[-1]
    if x.ndim != 3 or not x.shape[2] == len(kernel) == gates * units:
        raise ValueError(f"with {gates} gates, a kernel of {kernel.shape} does not fit an input of {x.shape}")
    samples = x.shape[time_first]
    for state in firsts:
        if state is not None and state.shape not in ((samples, units), (1, samples, units)):
            raise ValueError(f"a first state has shape {state.shape}, but must have {(samples, units)}")
    for flag in flags:
        if flag is not None and flag.shape != x.shape[:2]:
            raise ValueError(f"a mask or carry has shape {flag.shape}, but the input has the steps {x.shape[:2]}")
    x, mask, carry = (a if a is None or time_first else a.swapaxes(0, 1) for a in (x, *flags))  # type: ignore[assignment]
    live, carry = None if mask is None else mask[..., None] != 0, None if carry is None else carry[..., None]
    return Steps(x, firsts, live, carry, range(len(x))[:: -1 if backwards else 1], time_first, units)


@postponing_forks()
def _run(steps: Steps, cell: Cell) -> tuple[Array, States]:
    xp, steps.cell = namespace(steps.x), cell
    states = tuple(steps.zeros() if first is None else first.reshape(-1, steps.units) for first in steps.firsts)
    y = xp.empty((*steps.x.shape[:2], steps.units), steps.x.dtype)
    for t in steps.order:
        old = states if steps.carry is None else tuple(state * steps.carry[t] for state in states)
        states, record = cell.forward(steps.x[t], old)
        if steps.live is not None:
            states = tuple(xp.where(steps.live[t], new, kept) for new, kept in zip(states, old, strict=True))
        steps.records.append(record)
        y[t] = states[0]
    return steps.turned(steps.blanked(y)), states


@postponing_forks()
def _run_back(douts: Sequence[Array | None], steps: Steps) -> tuple[Array | None, ...]:
    xp, (dy, *dlasts), terms = namespace(steps.x), douts, []
    dy = None if dy is None else steps.blanked(steps.turned(dy))
    dx, dstates = xp.empty(steps.x.shape, steps.x.dtype), tuple(steps.zeros() if d is None else d for d in dlasts)
    for t, record in zip(reversed(steps.order), reversed(steps.records), strict=True):
        dnew = dstates if dy is None else (dstates[0] + dy[t], *dstates[1:])
        taken = dnew if steps.live is None else tuple(xp.where(steps.live[t], d, 0) for d in dnew)
        dx[t], dstates, term = steps.cell.backward(taken, record)
        if steps.live is not None:
            dstates = tuple(xp.where(steps.live[t], d, passed) for d, passed in zip(dstates, dnew, strict=True))
        dstates = dstates if steps.carry is None else tuple(d * steps.carry[t] for d in dstates)
        terms.append(term)
    dweights = steps.cell.gradients(*map(xp.concatenate, zip(*terms, strict=True)))
    dfirsts = (
        None if first is None else d.reshape(first.shape) for first, d in zip(steps.firsts, dstates, strict=True)
    )
    return steps.turned(dx), *dweights, *dfirsts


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
    """Step by h = activation(x + kernel h)."""
    steps = _steps(x, kernel, 1, [h], [mask, carry], backwards, time_first)
    y, (h,) = _run(
        steps, cells.SimpleCell(kernel, steps.keep(dropout, training, rng), cells.activation(activation, slope))
    )
    return y, h, steps


def rnn_backward(douts: Sequence[Array | None], steps: Steps) -> tuple[Array | None, ...]:
    """Return (dx, dkernel, dh) from a gradient per result, None for an unused one."""
    return _run_back(douts, steps)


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
    """Cut x + kernel h into i, f, g and o. Step by c = gate(f) c + gate(i) activation(g).

    Then h = gate(o) activation(c).
    """
    steps = _steps(x, kernel, 4, [h, c], [mask, carry], backwards, time_first)
    functions = cells.activation(activation, slope), cells.activation(gate, slope)
    y, (h, c) = _run(steps, cells.LstmCell(kernel, steps.keep(dropout, training, rng), *functions))
    return y, h, c, steps


def lstm_backward(douts: Sequence[Array | None], steps: Steps) -> tuple[Array | None, ...]:
    """Return (dx, dkernel, dh, dc) from a gradient per result, None for an unused one."""
    return _run_back(douts, steps)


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
    """Cut x + kernel h + bias into z, r and g. Step by h = gate(z) h + (1 - gate(z)) activation(g).

    For g, gate(r) multiplies h before the kernel, or with `reset_after` the product and the bias.
    """
    steps = _steps(x, kernel, 3, [h], [mask, carry], backwards, time_first)
    functions = cells.activation(activation, slope), cells.activation(gate, slope)
    y, (h,) = _run(steps, cells.GruCell(kernel, steps.keep(dropout, training, rng), *functions, bias, reset_after))
    return y, h, steps


def gru_backward(douts: Sequence[Array | None], steps: Steps) -> tuple[Array | None, ...]:
    """Return (dx, dkernel, dbias, dh) from a gradient per result, None for an unused one."""
    return _run_back(douts, steps)
