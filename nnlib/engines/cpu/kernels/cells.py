"""The element-wise part of one sample's recurrent step, and its gradient. `nnlib.layers.cells` has the mathematics.

`gates` comes with the recurrent product, and leaves with the activated gates. A gate is a sigmoid, or with a `slope` a
hard one. The activation is tanh, or with `is_relu` a ReLU.
"""

import math

from nnlib.engines.cpu.kernels.exponentials import sigmoid, tanh
from nnlib.engines.cpu.kernels.language import Floats, inline, kernel
from nnlib.engines.cpu.kernels.vectors import WIDTH, Vector, clamp, if_less, load, multiply_add, splat, store


@inline
def _gate(x: Vector, slope: float) -> Vector:
    return clamp(multiply_add(x, splat(slope), splat(0.5)), 0, 1) if slope else sigmoid(x)


@inline
def _gate_backward(dout: Vector, y: Vector, slope: float) -> Vector:
    if slope:
        return if_less(splat(0), y, if_less(y, splat(1), dout * splat(slope), splat(0)), splat(0))
    return dout * y * (splat(1) - y)


@inline
def _activate(x: Vector, is_relu: int) -> Vector:
    return clamp(x, 0, math.inf) if is_relu else tanh(x)


@inline
def _activate_backward(dout: Vector, y: Vector, is_relu: int) -> Vector:
    return if_less(splat(0), y, dout, splat(0)) if is_relu else dout * (splat(1) - y * y)


@inline
def apply_gates(x: Floats, gates: Floats, count: int, slope: float) -> None:
    for i in range(0, count, WIDTH):
        store(gates + i, _gate(load(x + i, count - i) + load(gates + i, count - i), slope), count - i)


@inline
def apply_activation(x: Floats, gates: Floats, count: int, is_relu: int) -> None:
    for i in range(0, count, WIDTH):
        store(gates + i, _activate(load(x + i, count - i) + load(gates + i, count - i), is_relu), count - i)


@inline
def finish_lstm(
    gates: Floats, c_prev: Floats, c_activated: Floats, h: Floats, c: Floats, units: int, is_relu: int
) -> None:
    for unit in range(0, units, WIDTH):
        at, left = gates + unit, units - unit
        i, f, g, o = load(at, left), load(at + units, left), load(at + 2 * units, left), load(at + 3 * units, left)
        new_c = multiply_add(f, load(c_prev + unit, left), i * g)
        activated = _activate(new_c, is_relu)
        store(c + unit, new_c, left)
        store(c_activated + unit, activated, left)
        store(h + unit, o * activated, left)


@inline
def finish_gru(gates: Floats, h_prev: Floats, h: Floats, units: int) -> None:
    for unit in range(0, units, WIDTH):
        left = units - unit
        z, g = load(gates + unit, left), load(gates + 2 * units + unit, left)
        store(h + unit, multiply_add(z, load(h_prev + unit, left), (splat(1) - z) * g), left)


@inline
def simple_backward(h: Floats, dh: Floats, dx: Floats, units: int, is_relu: int) -> None:
    """Like the two below, this leaves in `dh` the part of h_prev's gradient that does not pass through the kernel."""
    for unit in range(0, units, WIDTH):
        left = units - unit
        store(dx + unit, _activate_backward(load(dh + unit, left), load(h + unit, left), is_relu), left)
        store(dh + unit, splat(0), left)


@inline
def lstm_backward(
    gates: Floats, c_prev: Floats, c_activated: Floats, dh: Floats, dc: Floats, dx: Floats,
    units: int, slope: float, is_relu: int,
) -> None:  # fmt: skip
    for unit in range(0, units, WIDTH):
        at, out, left = gates + unit, dx + unit, units - unit
        i, f, g, o = load(at, left), load(at + units, left), load(at + 2 * units, left), load(at + 3 * units, left)
        dnew_h, activated = load(dh + unit, left), load(c_activated + unit, left)
        dnew_c = load(dc + unit, left) + _activate_backward(dnew_h * o, activated, is_relu)
        store(out, _gate_backward(dnew_c * g, i, slope), left)
        store(out + units, _gate_backward(dnew_c * load(c_prev + unit, left), f, slope), left)
        store(out + 2 * units, _activate_backward(dnew_c * i, g, is_relu), left)
        store(out + 3 * units, _gate_backward(dnew_h * activated, o, slope), left)
        store(dc + unit, dnew_c * f, left)
        store(dh + unit, splat(0), left)


@inline
def gru_backward(gates: Floats, h_prev: Floats, dh: Floats, dx: Floats, units: int, slope: float, is_relu: int) -> None:
    """The gradients of z and g. That of r follows from g's."""
    for unit in range(0, units, WIDTH):
        left = units - unit
        z, g, dnew_h = load(gates + unit, left), load(gates + 2 * units + unit, left), load(dh + unit, left)
        store(dx + unit, _gate_backward(dnew_h * (load(h_prev + unit, left) - g), z, slope), left)
        store(dx + 2 * units + unit, _activate_backward(dnew_h * (splat(1) - z), g, is_relu), left)
        store(dh + unit, dnew_h * z, left)


@inline
def reset_backward(
    r: Floats, operand: Floats, dout: Floats, dr: Floats, doperand: Floats, units: int, slope: float
) -> None:
    """The gradients of gate(r) * operand."""
    for unit in range(0, units, WIDTH):
        left = units - unit
        reset, dproduct = load(r + unit, left), load(dout + unit, left)
        store(dr + unit, _gate_backward(dproduct * load(operand + unit, left), reset, slope), left)
        store(doperand + unit, dproduct * reset, left)


@inline
def _load_sum(x: Floats, product: Floats, cell: int, count: int) -> Vector:
    return load(x + cell, count) + load(product + cell, count)


@kernel
def lstm_gates(
    task: int, worker: int, x: Floats, product: Floats, c_prev: Floats, h: Floats, c: Floats,
    rows: int, units: int, per_task: int,
) -> None:  # fmt: skip
    for row in range(task * per_task, min(rows, (task + 1) * per_task)):
        for unit in range(0, units, WIDTH):
            sums, state, remaining = 4 * row * units + unit, row * units + unit, units - unit
            i = sigmoid(_load_sum(x, product, sums, remaining))
            f = sigmoid(_load_sum(x, product, sums + units, remaining))
            g = tanh(_load_sum(x, product, sums + 2 * units, remaining))
            o = sigmoid(_load_sum(x, product, sums + 3 * units, remaining))
            new_c = multiply_add(f, load(c_prev + state, remaining), i * g)
            store(c + state, new_c, remaining)
            store(h + state, o * tanh(new_c), remaining)
