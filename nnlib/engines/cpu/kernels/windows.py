"""Kernels that keep channels apart: pooling, upsampling and depthwise convolution, with their gradients.

Each result gathers its inputs. For each line of the result, and each column, a table lists what it reads:
`starts[i]` is where the list of i begins in `taps`, whose entries are an offset in a sample and one in the weights.
The lines' lists come first. Padding is in no list, so it is never read.

Columns are computed in quads, which share the reading of the lists and the weights. A quad is four columns whose lists
differ by a shift, and then those shifts. It may repeat a column.
"""

import math

from nnlib.engines.cpu.kernels.copying import clear
from nnlib.engines.cpu.kernels.epilogue import apply_formula
from nnlib.engines.cpu.kernels.language import (
    Floats,
    Function,
    Ints,
    inline,
    is_not_null,
    kernel,
    prefetch,
    unsigned_divmod,
)
from nnlib.engines.cpu.kernels.vectors import (
    WIDTH,
    Vector,
    apply_relu,
    if_equal,
    load,
    maximum,
    multiply_add,
    splat,
    store,
)
from nnlib.engines.cpu.limits import CACHE_LINE


def _define_gather_kernel(name: str, start: float, weight_of: Function, combine: Function, finish: Function) -> None:
    def gather(
        task: int, worker: int, x: Floats, y: Floats, weights: Floats, bias: Floats,
        low: float, high: float, slope: float, epilogue: Ints,
        starts: Ints, taps: Ints, lines: int, columns: int, channels: int, sample_size: int,
        quads: Ints, per_line: int, line_size: int, prefetch_count: int, items: int, per_task: int,
    ) -> None:  # fmt: skip
        item = task * per_task
        stop = min(items, (task + 1) * per_task)
        while item < stop:
            row, first = unsigned_divmod(item, per_line)
            sample, line = unsigned_divmod(row, lines)
            image = x + sample * sample_size
            out = y + row * columns * channels
            last = min(per_line, first + stop - item)
            ahead = image + taps[2 * max(starts[line + 1] - 1, 0)] + line_size  # the first line that is still unread
            for index in range(first, last):
                q = quads + 8 * index
                column_start = starts[lines + q[0]]
                column_stop = starts[lines + q[0] + 1]
                b, c, d = q[5], q[6], q[7]  # the other three columns' shifts
                for k in range(0, channels, WIDTH):
                    remaining = channels - k
                    i = starts[line]
                    for _ in range(prefetch_count):
                        prefetch(ahead)
                        ahead += CACHE_LINE
                    sum0 = sum1 = sum2 = sum3 = splat(start)
                    while i < starts[line + 1]:
                        source = image + (taps[2 * i] + k)
                        j = column_start
                        while j < column_stop:
                            cell_input = source + taps[2 * j]
                            w = weight_of(weights, taps[2 * i + 1], taps[2 * j + 1], k, remaining)
                            sum0 = combine(load(cell_input, remaining), w, sum0)
                            sum1 = combine(load(cell_input + b, remaining), w, sum1)
                            sum2 = combine(load(cell_input + c, remaining), w, sum2)
                            sum3 = combine(load(cell_input + d, remaining), w, sum3)
                            j += 1
                        i += 1
                    for n in range(4):
                        total = finish(sum0, weights, line * columns + q[n], bias, k, remaining)
                        store(out + (q[n] * channels + k), apply_relu(total, low, high, slope), remaining)
                        sum0, sum1, sum2 = sum1, sum2, sum3
                for n in range(4):
                    if n == 0 or q[n] != q[n - 1]:
                        apply_formula(epilogue, out + q[n] * channels, 1, channels, channels)
            item += last - first

    kernel(gather, name)


@inline
def _unit_weight(weights: Floats, i: int, j: int, k: int, remaining: int) -> Vector:
    return splat(1)


@inline
def _separable_weight(weights: Floats, i: int, j: int, k: int, remaining: int) -> Vector:
    return splat(weights[i] * weights[j])


@inline
def _channel_weight(weights: Floats, i: int, j: int, k: int, remaining: int) -> Vector:
    return load(weights + (i + j + k), remaining)


@inline
def _combine_max(cell_input: Vector, weight: Vector, total: Vector) -> Vector:
    return maximum(total, cell_input)


@inline
def _finish_average(total: Vector, divisors: Floats, position: int, bias: Floats, c: int, remaining: int) -> Vector:
    return total / splat(divisors[position]) if is_not_null(divisors) else total


@inline
def _finish_with_bias(total: Vector, weights: Floats, position: int, bias: Floats, c: int, remaining: int) -> Vector:
    return total + load(bias + c, remaining) if is_not_null(bias) else total


_define_gather_kernel("window_maxima", -math.inf, _unit_weight, _combine_max, _finish_with_bias)
_define_gather_kernel("window_sums", 0.0, _unit_weight, multiply_add, _finish_average)
_define_gather_kernel("window_blend", 0.0, _separable_weight, multiply_add, _finish_with_bias)
_define_gather_kernel("depthwise", 0.0, _channel_weight, multiply_add, _finish_with_bias)


@kernel
def depthwise_backward_kernel(
    task: int, worker: int, dy: Floats, x: Floats, partial: Floats, kernel_size: int,
    starts: Ints, taps: Ints, lines: int, columns: int, channels: int, sample_size: int, pixels: int, per_task: int,
) -> None:  # fmt: skip
    """Leave this task's share of the gradient in partial[task]."""
    sums = partial + task * kernel_size
    clear(sums, kernel_size)
    for pixel in range(task * per_task, min(pixels, (task + 1) * per_task)):
        sample, position = unsigned_divmod(pixel, lines * columns)
        line, column = unsigned_divmod(position, columns)
        for i in range(starts[line], starts[line + 1]):
            for j in range(starts[lines + column], starts[lines + column + 1]):
                cell_input = x + (sample * sample_size + taps[2 * i] + taps[2 * j])
                total = sums + (taps[2 * i + 1] + taps[2 * j + 1])
                for c in range(0, channels, WIDTH):
                    remaining = channels - c
                    share = load(dy + (pixel * channels + c), remaining)
                    updated = multiply_add(load(cell_input + c, remaining), share, load(total + c, remaining))
                    store(total + c, updated, remaining)


@kernel
def maxima_backward(
    task: int, worker: int, dy: Floats, x: Floats, y: Floats, dx: Floats, parts: int, part_size: int,
    starts: Ints, taps: Ints, lines: int, columns: int, channels: int, sample_size: int,
) -> None:  # fmt: skip
    """Scatter dy to each window's first maximum. To avoid races, a task owns some channels of a whole sample."""
    sample, part = unsigned_divmod(task, parts)
    first, last = part * part_size, min(channels, (part + 1) * part_size)
    x += sample * sample_size
    dx += sample * sample_size
    pixel = sample * lines * columns
    for cell in range(sample_size // channels):
        clear(dx + (cell * channels + first), last - first)
    for line in range(lines):
        for column in range(columns):
            for c in range(first, last, WIDTH):
                remaining = last - c
                best = load(y + (pixel * channels + c), remaining)
                unclaimed = load(dy + (pixel * channels + c), remaining)
                for i in range(starts[line], starts[line + 1]):
                    for j in range(starts[lines + column], starts[lines + column + 1]):
                        cell = taps[2 * i] + taps[2 * j] + c
                        cell_input = load(x + cell, remaining)
                        total = load(dx + cell, remaining) + if_equal(cell_input, best, unclaimed, splat(0))
                        store(dx + cell, total, remaining)
                        unclaimed = if_equal(cell_input, best, splat(0), unclaimed)
            pixel += 1
