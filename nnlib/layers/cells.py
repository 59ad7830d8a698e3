"""One step of each recurrent layer, and its gradient.

A cell takes the step's input x, which is (N, gates * H), and the states, each (N, H). `keep` is the dropout factor
of the state where it meets the kernel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from nnlib.common.arrays import Array, namespace, total
from nnlib.layers import activations as a

States = tuple[Array, ...]


class Activation(NamedTuple):
    of: Callable[[Array], Array]
    backward: Callable[[Array, Array], Array]
    """From dout and the result."""


def _exponential_backward(dout: Array, y: Array, scale: float = 1.0, alpha: float = 1.0) -> Array:
    return dout * namespace(y).where(y >= 0, scale, y + scale * alpha)


ACTIVATIONS = {
    "tanh": Activation(a.tanh, a.tanh_backward),
    "sigmoid": Activation(a.sigmoid, a.sigmoid_backward),
    "relu": Activation(a.relu, a.relu_backward),
    "linear": Activation(lambda x: x, lambda dout, y: dout),
    "elu": Activation(a.elu, _exponential_backward),
    "selu": Activation(a.selu, lambda dout, y: _exponential_backward(dout, y, a.SELU_SCALE, a.SELU_ALPHA)),
    "softsign": Activation(a.softsign, lambda dout, y: dout * (1 - abs(y)) ** 2),
    "softplus": Activation(a.softplus, lambda dout, y: -dout * namespace(y).expm1(-y)),
}
"""Beside "hard_sigmoid", which has a slope."""


def activation(name: str, slope: float) -> Activation:
    if name == "hard_sigmoid":
        return Activation(
            lambda x: a.hard_sigmoid(x, slope=slope), lambda dout, y: a.hard_sigmoid_backward(dout, y, slope=slope)
        )
    if name not in ACTIVATIONS:
        raise ValueError(f"there is no recurrent activation {name!r}; choose from {[*ACTIVATIONS, 'hard_sigmoid']}")
    return ACTIVATIONS[name]


class Cell(Protocol):
    def forward(self, x: Array, states: States) -> tuple[States, States]:
        """Return the new states, and a record for `backward`."""

    def backward(self, dstates: States, record: States) -> tuple[Array, States, States]:
        """Return dx, the old states' gradients, and this step's terms for `gradients`."""

    def gradients(self, *terms: Array) -> tuple[Array | None, ...]:
        """From each term with the steps' rows joined, return the gradients of the weights."""


def _parts(x: Array, count: int) -> list[Array]:
    width = x.shape[1] // count
    return [x[:, i * width : (i + 1) * width] for i in range(count)]


def _joined(*parts: Array) -> Array:
    return namespace(parts[0]).concatenate(parts, axis=1)


@dataclass
class SimpleCell:
    kernel: Array
    keep: Array | None
    act: Activation

    def _dropped(self, h: Array) -> Array:
        return h if self.keep is None else h * self.keep

    def forward(self, x: Array, states: States) -> tuple[States, States]:
        seen = self._dropped(states[0])
        h = self.act.of(x + seen @ self.kernel.T)
        return (h,), (seen, h)

    def backward(self, dstates: States, record: States) -> tuple[Array, States, States]:
        seen, h = record
        dx = self.act.backward(dstates[0], h)
        return dx, (self._dropped(dx @ self.kernel),), (dx, seen)

    def gradients(self, *terms: Array) -> tuple[Array | None, ...]:
        dsums, seen = terms
        return (dsums.T @ seen,)


@dataclass
class LstmCell(SimpleCell):
    gate: Activation

    def forward(self, x: Array, states: States) -> tuple[States, States]:
        seen, old = self._dropped(states[0]), states[1]
        sums = _parts(x + seen @ self.kernel.T, 4)
        admit, retain, new, emit = (
            f.of(z) for f, z in zip((self.gate, self.gate, self.act, self.gate), sums, strict=True)
        )
        c = retain * old + admit * new
        shown = self.act.of(c)
        return (emit * shown, c), (seen, old, admit, retain, new, emit, shown)

    def backward(self, dstates: States, record: States) -> tuple[Array, States, States]:
        (dh, dc), (seen, old, admit, retain, new, emit, shown) = dstates, record
        dc = dc + self.act.backward(dh * emit, shown)
        dx = _joined(
            self.gate.backward(dc * new, admit),
            self.gate.backward(dc * old, retain),
            self.act.backward(dc * admit, new),
            self.gate.backward(dh * shown, emit),
        )
        return dx, (self._dropped(dx @ self.kernel), dc * retain), (dx, seen)


@dataclass
class GruCell(SimpleCell):
    gate: Activation
    bias: Array | None
    reset_after: bool

    def _product(self, state: Array, rows: slice) -> Array:
        product = state @ self.kernel[rows].T
        return product if self.bias is None else product + self.bias[rows]

    def forward(self, x: Array, states: States) -> tuple[States, States]:
        (old,), gates, last = states, slice(2 * states[0].shape[1]), slice(2 * states[0].shape[1], None)
        seen = self._dropped(old)
        update, reset = _parts(self.gate.of(x[:, gates] + self._product(seen, gates)), 2)
        source = seen if self.reset_after else reset * seen
        memory = self._product(source, last)
        new = self.act.of(x[:, last] + (reset * memory if self.reset_after else memory))
        return (update * old + (1 - update) * new,), (old, seen, update, reset, source, memory, new)

    def backward(self, dstates: States, record: States) -> tuple[Array, States, States]:
        (dh,), (old, seen, update, reset, source, memory, new) = dstates, record
        dnew, split = self.act.backward(dh * (1 - update), new), 2 * dh.shape[1]
        dmemory = dnew * reset if self.reset_after else dnew
        dsource = dmemory @ self.kernel[split:]
        dreset, dseen = (dnew * memory, dsource) if self.reset_after else (dsource * seen, dsource * reset)
        dgates = _joined(self.gate.backward(dh * (old - new), update), self.gate.backward(dreset, reset))
        dold = dh * update + self._dropped(dseen + dgates @ self.kernel[:split])
        return _joined(dgates, dnew), (dold,), (dgates, seen, dmemory, source)

    def gradients(self, *terms: Array) -> tuple[Array | None, ...]:
        xp, (dgates, seen, dmemory, source) = namespace(self.kernel), terms
        dbias = None if self.bias is None else total(_joined(dgates, dmemory), (0,))[0]
        return xp.concatenate([dgates.T @ seen, dmemory.T @ source]), dbias
