"""Kernels that keep channels apart: pooling, upsampling and depthwise convolution, with their gradients.

All gather. An image is lines of pixels. For each line of the result, and each column, a table lists what it reads:
`starts[i]` is where the list of i begins in `taps`, whose entries are an offset in a sample and one in the weights.
The lines' lists come first. Padding is in no list, so it is never read.
"""

import math

from nnlib.cpu.kernels.language import Floats, Function, Ints, divide, given, helper, kernel
from nnlib.cpu.kernels.moves import clear
from nnlib.cpu.kernels.vectors import WIDTH, Vector, if_equal, larger, load, multiply_add, rectify, splat, store


def _gathering(name: str, start: float, combine: Function, finish: Function) -> None:
    def gather(
        task: int, worker: int, x: Floats, y: Floats, weights: Floats, bias: Floats,
        low: float, high: float, slope: float,
        starts: Ints, taps: Ints, lines: int, columns: int, channels: int, sample_size: int, pixels: int, per_task: int,
    ) -> None:  # fmt: skip
        pixel, stop = task * per_task, min(pixels, (task + 1) * per_task)
        while pixel < stop:
            sample, position = divide(pixel, lines * columns)
            line, first = divide(position, columns)
            image, line_start, line_stop = x + sample * sample_size, starts[line], starts[line + 1]
            for column in range(first, min(columns, first + stop - pixel)):
                column_start, column_stop = starts[lines + column], starts[lines + column + 1]
                c = 0
                while c < channels:
                    total, left, i = splat(start), channels - c, line_start
                    while i < line_stop:
                        row, j = image + (taps[2 * i] + c), column_start
                        while j < column_stop:
                            seen = load(row + taps[2 * j], left)
                            total = combine(total, seen, weights, taps[2 * i + 1], taps[2 * j + 1], c, left)
                            j += 1
                        i += 1
                    total = finish(total, weights, line * columns + column, bias, c, left)
                    store(y + (pixel * channels + c), rectify(total, low, high, slope), left)
                    c += WIDTH
                pixel += 1

    kernel(gather, name)


@helper
def _larger(total: Vector, seen: Vector, weights: Floats, i: int, j: int, c: int, left: int) -> Vector:
    return larger(total, seen)


@helper
def _added(total: Vector, seen: Vector, weights: Floats, i: int, j: int, c: int, left: int) -> Vector:
    return total + seen


@helper
def _by_axis(total: Vector, seen: Vector, weights: Floats, i: int, j: int, c: int, left: int) -> Vector:
    return multiply_add(seen, splat(weights[i] * weights[j]), total)


@helper
def _by_channel(total: Vector, seen: Vector, weights: Floats, i: int, j: int, c: int, left: int) -> Vector:
    return multiply_add(seen, load(weights + (i + j + c), left), total)


@helper
def _divided(total: Vector, divisors: Floats, position: int, bias: Floats, c: int, left: int) -> Vector:
    return total / splat(divisors[position]) if given(divisors) else total


@helper
def _biased(total: Vector, weights: Floats, position: int, bias: Floats, c: int, left: int) -> Vector:
    return total + load(bias + c, left) if given(bias) else total


_gathering("window_maxima", -math.inf, _larger, _biased)
_gathering("window_sums", 0.0, _added, _divided)
_gathering("window_blend", 0.0, _by_axis, _biased)
_gathering("depthwise", 0.0, _by_channel, _biased)


@kernel
def depthwise_backward_kernel(
    task: int, worker: int, dy: Floats, x: Floats, partial: Floats, kernel_size: int,
    starts: Ints, taps: Ints, lines: int, columns: int, channels: int, sample_size: int, pixels: int, per_task: int,
) -> None:  # fmt: skip
    """Leave this task's share of the gradient in partial[task]."""
    sums = partial + task * kernel_size
    clear(sums, kernel_size)
    for pixel in range(task * per_task, min(pixels, (task + 1) * per_task)):
        sample, position = divide(pixel, lines * columns)
        line, column = divide(position, columns)
        for i in range(starts[line], starts[line + 1]):
            for j in range(starts[lines + column], starts[lines + column + 1]):
                seen = x + (sample * sample_size + taps[2 * i] + taps[2 * j])
                total = sums + (taps[2 * i + 1] + taps[2 * j + 1])
                for c in range(0, channels, WIDTH):
                    left = channels - c
                    share = load(dy + (pixel * channels + c), left)
                    store(total + c, multiply_add(load(seen + c, left), share, load(total + c, left)), left)


@kernel
def maxima_backward(
    task: int, worker: int, dy: Floats, x: Floats, y: Floats, dx: Floats, parts: int, part_size: int,
    starts: Ints, taps: Ints, lines: int, columns: int, channels: int, sample_size: int,
) -> None:  # fmt: skip
    """This one scatters, so a task has some channels of a whole sample to itself."""
    sample, part = divide(task, parts)
    first, last = part * part_size, min(channels, (part + 1) * part_size)
    x, dx, pixel = x + sample * sample_size, dx + sample * sample_size, sample * lines * columns
    for cell in range(sample_size // channels):
        clear(dx + (cell * channels + first), last - first)
    for line in range(lines):
        for column in range(columns):
            for c in range(first, last, WIDTH):
                left = last - c
                best, unclaimed = load(y + (pixel * channels + c), left), load(dy + (pixel * channels + c), left)
                for i in range(starts[line], starts[line + 1]):
                    for j in range(starts[lines + column], starts[lines + column + 1]):
                        cell = taps[2 * i] + taps[2 * j] + c
                        seen = load(x + cell, left)
                        store(dx + cell, load(dx + cell, left) + if_equal(seen, best, unclaimed, splat(0)), left)
                        unclaimed = if_equal(seen, best, splat(0), unclaimed)
            pixel += 1
