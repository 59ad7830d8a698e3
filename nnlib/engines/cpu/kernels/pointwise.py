"""Kernels on each value alone, and on (rows, channels) with a number per channel."""

from nnlib.engines.cpu.kernels.language import Doubles, Floats, divide, given, kernel
from nnlib.engines.cpu.kernels.vectors import WIDTH, add_to, if_less, load, multiply_add, rectify, splat, store, widened


@kernel
def rectified(
    task: int, worker: int, x: Floats, addend: Floats, y: Floats, low: float, high: float, slope: float,
    size: int, per_task: int,
) -> None:  # fmt: skip
    for i in range(task * per_task, min(size, (task + 1) * per_task), WIDTH):
        value = load(x + i, size - i)
        if given(addend):
            value += load(addend + i, size - i)
        store(y + i, rectify(value, low, high, slope), size - i)


@kernel
def rectified_backward(
    task: int, worker: int, dy: Floats, x: Floats, dx: Floats, ceiling: float, slope: float, size: int, per_task: int
) -> None:
    """A `ceiling` of NaN is none."""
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
            cell, left = row * channels + c, channels - c
            value = load(x + cell, left)
            if given(center):
                value -= load(center + c, left)
            value *= load(gain + c, left)
            if given(shift):
                value += load(shift + c, left)
            if given(other):
                value = multiply_add(load(other + cell, left), load(other_gain + c, left), value)
            store(y + cell, value, left)


@kernel
def channel_sums(
    task: int, worker: int, x: Floats, other: Floats, partial: Doubles, room: int,
    rows: int, channels: int, blocks: int, per_task: int,
) -> None:  # fmt: skip
    """Add x, and x * other, over one of the `blocks` of a sample's rows to partial[task], which is (2, room)."""
    sample, block = divide(task, blocks)
    stop, sums = sample * rows + min(rows, (block + 1) * per_task), partial + 2 * task * room
    for first in range(sample * rows + block * per_task, stop, 8):
        for c in range(0, channels, WIDTH):
            total = product = widened(splat(0))
            for row in range(first, min(first + 8, stop)):
                value = widened(load(x + (row * channels + c), channels - c))
                total += value
                if given(other):
                    product = multiply_add(value, widened(load(other + (row * channels + c), channels - c)), product)
            add_to(sums + c, total)
            add_to(sums + (room + c), product)
