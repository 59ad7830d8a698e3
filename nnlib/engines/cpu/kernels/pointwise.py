"""Kernels on each value alone, and on (rows, channels) with a number per channel."""

from nnlib.engines.cpu.kernels.language import Floats, is_not_null, kernel
from nnlib.engines.cpu.kernels.vectors import WIDTH, apply_relu, if_less, load, multiply_add, splat, store


@kernel
def add_relu(
    task: int, worker: int, x: Floats, addend: Floats, y: Floats, low: float, high: float, slope: float,
    size: int, per_task: int,
) -> None:  # fmt: skip
    for i in range(task * per_task, min(size, (task + 1) * per_task), WIDTH):
        value = load(x + i, size - i)
        if is_not_null(addend):
            value += load(addend + i, size - i)
        store(y + i, apply_relu(value, low, high, slope), size - i)


@kernel
def relu_backward(
    task: int, worker: int, dy: Floats, x: Floats, dx: Floats, ceiling: float, slope: float, size: int, per_task: int
) -> None:
    """Compute dx for the ReLU family. A `ceiling` of NaN means that there is none."""
    zero = splat(0)
    for i in range(task * per_task, min(size, (task + 1) * per_task), WIDTH):
        value, gradient = load(x + i, size - i), load(dy + i, size - i)
        above = if_less(value, splat(ceiling), gradient, zero) if ceiling == ceiling else gradient
        store(dx + i, if_less(zero, value, above, splat(slope) * gradient if slope else zero), size - i)


@kernel
def channel_affine(
    task: int, worker: int, x: Floats, center: Floats, gain: Floats, shift: Floats, other: Floats, other_gain: Floats,
    y: Floats, rows: int, channels: int, per_task: int,
) -> None:  # fmt: skip
    """y = (x - center) * gain + shift + other * other_gain."""
    for row in range(task * per_task, min(rows, (task + 1) * per_task)):
        for c in range(0, channels, WIDTH):
            cell = row * channels + c
            remaining = channels - c
            value = load(x + cell, remaining)
            if is_not_null(center):
                value -= load(center + c, remaining)
            value *= load(gain + c, remaining)
            if is_not_null(shift):
                value += load(shift + c, remaining)
            if is_not_null(other):
                value = multiply_add(load(other + cell, remaining), load(other_gain + c, remaining), value)
            store(y + cell, value, remaining)
