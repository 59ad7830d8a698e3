"""The element-wise part of one sample's recurrent step, and its gradient. `nnlib.layers.cells` has the mathematics.

`gates` comes with the recurrent product, and where a gradient will be taken leaves with the activated gates. The states
change in place, and `y` gets a copy of h. A gate is a sigmoid, or with a `slope` a hard one. The activation is tanh, or
with `is_relu` a ReLU.
"""

import math

from nnlib.engines.cpu.kernels.exponentials import sigmoid, tanh
from nnlib.engines.cpu.kernels.language import Floats, inline, is_not_null, kernel, null_pointer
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
def _load_sum(x: Floats, product: Floats, cell: int, count: int) -> Vector:
    return load(x + cell, count) + load(product + cell, count)


@inline
def simple_forward(x: Floats, gates: Floats, h: Floats, y: Floats, units: int, is_relu: int) -> None:
    for unit in range(0, units, WIDTH):
        left = units - unit
        new_h = _activate(_load_sum(x, gates, unit, left), is_relu)
        store(gates + unit, new_h, left)
        store(h + unit, new_h, left)
        store(y + unit, new_h, left)


@inline
def lstm_forward(
    x: Floats, gates: Floats, c_prev: Floats, c_activated: Floats, h: Floats, c: Floats, y: Floats,
    units: int, slope: float, is_relu: int,
) -> None:  # fmt: skip
    """Without `c_activated`, nothing is kept for a gradient."""
    for unit in range(0, units, WIDTH):
        left = units - unit
        i = _gate(_load_sum(x, gates, unit, left), slope)
        f = _gate(_load_sum(x, gates, units + unit, left), slope)
        g = _activate(_load_sum(x, gates, 2 * units + unit, left), is_relu)
        o = _gate(_load_sum(x, gates, 3 * units + unit, left), slope)
        new_c = multiply_add(f, load(c_prev + unit, left), i * g)
        activated = _activate(new_c, is_relu)
        store(c + unit, new_c, left)
        store(h + unit, o * activated, left)
        store(y + unit, o * activated, left)
        if is_not_null(c_activated):
            store(c_activated + unit, activated, left)
            store(gates + unit, i, left)
            store(gates + (units + unit), f, left)
            store(gates + (2 * units + unit), g, left)
            store(gates + (3 * units + unit), o, left)


@inline
def reset_forward(x: Floats, gates: Floats, h_dropped: Floats, out: Floats, units: int, slope: float) -> None:
    """For a GRU that resets first, compute the gate r and the input of the candidate's product."""
    for unit in range(0, units, WIDTH):
        left = units - unit
        r = _gate(_load_sum(x, gates, units + unit, left), slope)
        store(gates + (units + unit), r, left)
        store(out + unit, r * load(h_dropped + unit, left), left)


@inline
def gru_forward(
    x: Floats, gates: Floats, g_product: Floats, h: Floats, y: Floats,
    units: int, slope: float, is_relu: int, resets_after: bool, keeps_gates: bool,
) -> None:  # fmt: skip
    for unit in range(0, units, WIDTH):
        left = units - unit
        z = _gate(_load_sum(x, gates, unit, left), slope)
        product = load(gates + (2 * units + unit), left)
        if resets_after:
            r = _gate(_load_sum(x, gates, units + unit, left), slope)
            if keeps_gates:
                store(gates + (units + unit), r, left)
                store(g_product + unit, product, left)
            product *= r
        g = _activate(load(x + (2 * units + unit), left) + product, is_relu)
        new_h = multiply_add(z, load(h + unit, left), (splat(1) - z) * g)
        store(h + unit, new_h, left)
        store(y + unit, new_h, left)
        if keeps_gates:
            store(gates + unit, z, left)
            store(gates + (2 * units + unit), g, left)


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
        at = gates + unit
        out = dx + unit
        left = units - unit
        i, f, g, o = load(at, left), load(at + units, left), load(at + 2 * units, left), load(at + 3 * units, left)
        dnew_h = load(dh + unit, left)
        activated = load(c_activated + unit, left)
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
        z = load(gates + unit, left)
        g = load(gates + 2 * units + unit, left)
        dnew_h = load(dh + unit, left)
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
        reset = load(r + unit, left)
        dproduct = load(dout + unit, left)
        store(dr + unit, _gate_backward(dproduct * load(operand + unit, left), reset, slope), left)
        store(doperand + unit, dproduct * reset, left)


@kernel
def lstm_gates(
    task: int, worker: int, x: Floats, product: Floats, c_prev: Floats, h: Floats, c: Floats,
    rows: int, units: int, per_task: int,
) -> None:  # fmt: skip
    for row in range(task * per_task, min(rows, (task + 1) * per_task)):
        sums, state = 4 * row * units, row * units
        lstm_forward(
            x + sums, product + sums, c_prev + state, null_pointer(), h + state, c + state, h + state, units, 0.0, 0
        )
