"""One step of each recurrent layer, and its gradient.

A cell takes the step's input x, which is (N, gates * H), and the states, each (N, H). `dropout_mask` multiplies
the state where it meets the kernel.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from nnlib.common import array_cache
from nnlib.common.arrays import Array, is_on_gpu, namespace
from nnlib.common.dispatch import Mode, mode
from nnlib.layers import activations
from nnlib.layers.linear import dense
from nnlib.reference import convolution
from nnlib.reference.recurrent import lstm_gates
from nnlib.reference.sums import sum_over

_ALL_ROWS = slice(None)
_LARGE_PRODUCT = 2**16
"""In multiply-adds. Below it BLAS keeps to one thread, and costs less to call."""

States = tuple[Array, ...]


class Activation(NamedTuple):
    forward: Callable[[Array], Array]
    backward: Callable[[Array, Array], Array]
    """Returns dx from dout and the cache of `apply`."""
    caches_input: bool = False
    """The derivative does not follow from the result."""
    hard_slope: float = 0.0
    """That of a hard sigmoid."""

    def apply(self, x: Array) -> tuple[Array, Array]:
        """Return the result, and a cache for `backward`."""
        y = self.forward(x)
        return y, x if self.caches_input else y


def _elu_backward(dout: Array, y: Array, scale: float = 1.0, alpha: float = 1.0) -> Array:
    return dout * namespace(y).where(y >= 0, scale, y + scale * alpha)


ACTIVATIONS = {
    "tanh": Activation(activations.tanh, activations.tanh_backward),
    "sigmoid": Activation(activations.sigmoid, activations.sigmoid_backward),
    "relu": Activation(activations.relu, activations.relu_backward),
    "linear": Activation(lambda x: x, lambda dout, y: dout),
    "elu": Activation(activations.elu, _elu_backward),
    "selu": Activation(
        activations.selu, lambda dout, y: _elu_backward(dout, y, activations.SELU_SCALE, activations.SELU_ALPHA)
    ),
    "softsign": Activation(activations.softsign, lambda dout, y: dout * (1 - abs(y)) ** 2),
    "softplus": Activation(activations.softplus, lambda dout, y: -dout * namespace(y).expm1(-y)),
    "exp": Activation(activations.exp, activations.exp_backward),
    "gelu": Activation(activations.gelu, activations.gelu_backward, caches_input=True),
    "silu": Activation(activations.silu, activations.silu_backward, caches_input=True),
    "mish": Activation(activations.mish, activations.mish_backward, caches_input=True),
}
"""Those without a slope."""
ACTIVATION_NAMES = (*ACTIVATIONS, "hard_sigmoid", "leaky_relu")


def get_activation(name: str, slope: float) -> Activation:
    if name == "hard_sigmoid":
        return Activation(
            lambda x: activations.hard_sigmoid(x, slope=slope),
            lambda dout, y: activations.hard_sigmoid_backward(dout, y, slope=slope),
            hard_slope=slope,
        )
    if name == "leaky_relu":
        return Activation(
            lambda x: activations.relu(x, slope=slope),
            lambda dout, x: activations.relu_backward(dout, x, slope=slope),
            caches_input=True,
        )
    if name not in ACTIVATIONS:
        raise ValueError(f"there is no recurrent activation {name!r}; choose from {list(ACTIVATION_NAMES)}")
    return ACTIVATIONS[name]


class Cell(Protocol):
    kernel: Array

    def forward(self, x: Array, states: States) -> tuple[States, States]:
        """Return the new states, and a cache for `backward`."""

    def advance(self, x: Array, states: States) -> States:
        """Return only the new states."""

    def backward(self, dstates: States, cache: States) -> tuple[Array, States, States]:
        """Return dx, the old states' gradients, and this step's terms for `weight_gradients`."""

    def weight_gradients(self, *terms: Array) -> tuple[Array | None, ...]:
        """Return the weights' gradients from the terms of `backward`, each concatenated over the steps."""


def _split_gates(x: Array, count: int) -> list[Array]:
    width = x.shape[1] // count
    return [x[:, i * width : (i + 1) * width] for i in range(count)]


def _join_gates(*parts: Array) -> Array:
    return namespace(parts[0]).concatenate(parts, axis=1)


def _weight_gradient(dproducts: Array, inputs: Array) -> Array:
    return convolution.backward_kernel(dproducts, inputs, (), 1) if len(inputs) else dproducts.T @ inputs


@dataclass
class SimpleCell:
    kernel: Array
    dropout_mask: Array | None
    act: Activation

    def _apply_dropout(self, h: Array) -> Array:
        return h if self.dropout_mask is None else h * self.dropout_mask

    @functools.cached_property
    def _kernel_cache(self) -> dict[object, Any]:
        cache = array_cache.cache_of(self.kernel)
        return {} if cache is None else cache

    def _multiply(self, h: Array, rows: slice = _ALL_ROWS, *, transposed: bool = True) -> Array:
        """Return h @ kernel[rows], with that transposed or not.

        On the CPU a large product runs as a dense layer, which packs a frozen kernel only once. BLAS would pack it at
        each step, and its threads would compete with those of the layers around it.
        """
        if len(h) * self.kernel.size < _LARGE_PRODUCT or is_on_gpu(h) or mode.get() is Mode.REFERENCE:
            return h @ (self.kernel[rows].T if transposed else self.kernel[rows])
        kernel = self.kernel
        if rows is not _ALL_ROWS or array_cache.cache_of(kernel) is None:
            key = "rows", rows.start, rows.stop
            if key not in self._kernel_cache:  # a view would keep the kernel alive
                self._kernel_cache[key] = array_cache.freeze(kernel[rows].copy())
            kernel = self._kernel_cache[key]
        return dense(h, kernel) if transposed else convolution.backward_data(h, kernel, None, (), 1)

    def _product(self, h: Array) -> Array:
        return self._multiply(h)

    def _product_backward(self, dout: Array) -> Array:
        return self._multiply(dout, transposed=False)

    def forward(self, x: Array, states: States) -> tuple[States, States]:
        h_dropped = self._apply_dropout(states[0])
        h, h_cache = self.act.apply(x + self._product(h_dropped))
        return (h,), (h_dropped, h_cache)

    def advance(self, x: Array, states: States) -> States:
        return self.forward(x, states)[0]

    def backward(self, dstates: States, cache: States) -> tuple[Array, States, States]:
        h_dropped, h_cache = cache
        dx = self.act.backward(dstates[0], h_cache)
        return dx, (self._apply_dropout(self._product_backward(dx)),), (dx, h_dropped)

    def weight_gradients(self, *terms: Array) -> tuple[Array | None, ...]:
        dx, h_dropped = terms
        return (_weight_gradient(dx, h_dropped),)


@dataclass
class LstmCell(SimpleCell):
    """The gates are i (input), f (forget), g (candidate) and o (output), in that order."""

    gate: Activation

    def forward(self, x: Array, states: States) -> tuple[States, States]:
        h_prev, c_prev = states
        h_dropped = self._apply_dropout(h_prev)
        return self._activate(_split_gates(x + self._product(h_dropped), 4), h_dropped, c_prev)

    def advance(self, x: Array, states: States) -> States:
        if self.act is not ACTIVATIONS["tanh"] or self.gate is not ACTIVATIONS["sigmoid"]:
            return super().advance(x, states)
        h_prev, c_prev = states
        return lstm_gates(x, self._product(self._apply_dropout(h_prev)), c_prev)

    def _activate(self, sums: Sequence[Array], h_dropped: Array, c_prev: Array) -> tuple[States, States]:
        """Finish `forward` from each gate's sums."""
        i, i_cache = self.gate.apply(sums[0])
        f, f_cache = self.gate.apply(sums[1])
        g, g_cache = self.act.apply(sums[2])
        o, o_cache = self.gate.apply(sums[3])
        c = f * c_prev + i * g
        c_activated, c_cache = self.act.apply(c)
        cache = h_dropped, c_prev, i, f, g, o, c_activated, i_cache, f_cache, g_cache, o_cache, c_cache
        return (o * c_activated, c), cache

    def backward(self, dstates: States, cache: States) -> tuple[Array, States, States]:
        dh, dc = dstates
        h_dropped, c_prev, i, f, g, o, c_activated, i_cache, f_cache, g_cache, o_cache, c_cache = cache
        dc = dc + self.act.backward(dh * o, c_cache)
        dx = _join_gates(
            self.gate.backward(dc * g, i_cache),
            self.gate.backward(dc * c_prev, f_cache),
            self.act.backward(dc * i, g_cache),
            self.gate.backward(dh * c_activated, o_cache),
        )
        return dx, (self._apply_dropout(self._product_backward(dx)), dc * f), (dx, h_dropped)


@dataclass
class GruCell(SimpleCell):
    """The gates are z (update), r (reset) and g (candidate), in that order."""

    gate: Activation
    bias: Array | None
    reset_after: bool

    def _project(self, state: Array, rows: slice) -> Array:
        product = self._multiply(state, rows)
        return product if self.bias is None else product + self.bias[rows]

    def forward(self, x: Array, states: States) -> tuple[States, States]:
        (h_prev,) = states
        split = 2 * h_prev.shape[1]
        gate_rows, g_rows = slice(split), slice(split, None)
        h_dropped = self._apply_dropout(h_prev)
        gates, gates_cache = self.gate.apply(x[:, gate_rows] + self._project(h_dropped, gate_rows))
        z, r = _split_gates(gates, 2)
        g_input = h_dropped if self.reset_after else r * h_dropped
        g_product = self._project(g_input, g_rows)
        g, g_cache = self.act.apply(x[:, g_rows] + (r * g_product if self.reset_after else g_product))
        return (z * h_prev + (1 - z) * g,), (h_prev, h_dropped, z, r, g_input, g_product, g, gates_cache, g_cache)

    def backward(self, dstates: States, cache: States) -> tuple[Array, States, States]:
        (dh,) = dstates
        h_prev, h_dropped, z, r, g_input, g_product, g, gates_cache, g_cache = cache
        split = 2 * dh.shape[1]
        dg = self.act.backward(dh * (1 - z), g_cache)
        dg_product = dg * r if self.reset_after else dg
        dg_input = self._multiply(dg_product, slice(split, None), transposed=False)
        if self.reset_after:
            dr = dg * g_product
            dh_dropped = dg_input
        else:
            dr = dg_input * h_dropped
            dh_dropped = dg_input * r
        dgates = self.gate.backward(_join_gates(dh * (h_prev - g), dr), gates_cache)
        dh_dropped = dh_dropped + self._multiply(dgates, slice(split), transposed=False)
        dh_prev = dh * z + self._apply_dropout(dh_dropped)
        return _join_gates(dgates, dg), (dh_prev,), (dgates, h_dropped, dg_product, g_input)

    def weight_gradients(self, *terms: Array) -> tuple[Array | None, ...]:
        xp = namespace(self.kernel)
        dgates, h_dropped, dg_product, g_input = terms
        dbias = None if self.bias is None else sum_over(_join_gates(dgates, dg_product), (0,))[0]
        return xp.concatenate([_weight_gradient(dgates, h_dropped), _weight_gradient(dg_product, g_input)]), dbias
