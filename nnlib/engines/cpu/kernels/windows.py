"""Kernels that keep channels apart: pooling, upsampling and depthwise convolution, with their gradients.

All gather. An image is lines of pixels. For each line of the result, and each column, a table lists what it reads:
`starts[i]` is where the list of i begins in `taps`, whose entries are an offset in a sample and one in the weights.
The lines' lists come first. Padding is in no list, so it is never read.

Columns are computed in quads, which share the reading of the lists and the weights. A quad is four columns whose lists
differ by a shift, and then those shifts. It may repeat a column.
"""

import math

from nnlib.engines.cpu.kernels.copying import clear
from nnlib.engines.cpu.kernels.language import Floats, Function, Ints, divide, given, helper, kernel, prefetch
from nnlib.engines.cpu.kernels.vectors import WIDTH, Vector, if_equal, larger, load, multiply_add, rectify, splat, store
from nnlib.engines.cpu.limits import LINE


def _gathering(name: str, start: float, weight_of: Function, combine: Function, finish: Function) -> None:
    def gather(
        task: int, worker: int, x: Floats, y: Floats, weights: Floats, bias: Floats,
        low: float, high: float, slope: float,
        starts: Ints, taps: Ints, lines: int, columns: int, channels: int, sample_size: int,
        quads: Ints, per_line: int, line_size: int, fetches: int, items: int, per_task: int,
    ) -> None:  # fmt: skip
        item, stop = task * per_task, min(items, (task + 1) * per_task)
        while item < stop:
            row, first = divide(item, per_line)
            sample, line = divide(row, lines)
            image, out = x + sample * sample_size, y + row * columns * channels
            last = min(per_line, first + stop - item)
            ahead = image + taps[2 * max(starts[line + 1] - 1, 0)] + line_size  # the first line that is still unread
            for index in range(first, last):
                q = quads + 8 * index
                column_start, column_stop, b, c, d = starts[lines + q[0]], starts[lines + q[0] + 1], q[5], q[6], q[7]
                for k in range(0, channels, WIDTH):
                    left, i = channels - k, starts[line]
                    for _ in range(fetches):
                        prefetch(ahead)
                        ahead += LINE
                    one = two = three = four = splat(start)
                    while i < starts[line + 1]:
                        source, j = image + (taps[2 * i] + k), column_start
                        while j < column_stop:
                            seen = source + taps[2 * j]
                            w = weight_of(weights, taps[2 * i + 1], taps[2 * j + 1], k, left)
                            one = combine(load(seen, left), w, one)
                            two = combine(load(seen + b, left), w, two)
                            three = combine(load(seen + c, left), w, three)
                            four = combine(load(seen + d, left), w, four)
                            j += 1
                        i += 1
                    for n in range(4):
                        total = finish(one, weights, line * columns + q[n], bias, k, left)
                        store(out + (q[n] * channels + k), rectify(total, low, high, slope), left)
                        one, two, three = two, three, four
            item += last - first

    kernel(gather, name)


@helper
def _unweighted(weights: Floats, i: int, j: int, k: int, left: int) -> Vector:
    return splat(1)


@helper
def _by_axis(weights: Floats, i: int, j: int, k: int, left: int) -> Vector:
    return splat(weights[i] * weights[j])


@helper
def _by_channel(weights: Floats, i: int, j: int, k: int, left: int) -> Vector:
    return load(weights + (i + j + k), left)


@helper
def _larger(seen: Vector, weight: Vector, total: Vector) -> Vector:
    return larger(total, seen)


@helper
def _divided(total: Vector, divisors: Floats, position: int, bias: Floats, c: int, left: int) -> Vector:
    return total / splat(divisors[position]) if given(divisors) else total


@helper
def _biased(total: Vector, weights: Floats, position: int, bias: Floats, c: int, left: int) -> Vector:
    return total + load(bias + c, left) if given(bias) else total


_gathering("window_maxima", -math.inf, _unweighted, _larger, _biased)
_gathering("window_sums", 0.0, _unweighted, multiply_add, _divided)
_gathering("window_blend", 0.0, _by_axis, multiply_add, _biased)
_gathering("depthwise", 0.0, _by_channel, multiply_add, _biased)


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
