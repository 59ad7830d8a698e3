"""The element-wise part of a recurrent step."""

from nnlib.engines.cpu.kernels.exponentials import sigmoid, tanh
from nnlib.engines.cpu.kernels.language import Floats, inline, kernel
from nnlib.engines.cpu.kernels.vectors import WIDTH, Vector, load, multiply_add, store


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
