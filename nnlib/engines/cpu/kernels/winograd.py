"""Convolution with a 3 by 3 window by Winograd's F(4, 3): 36 multiplications for a tile of 4 by 4, and not 144."""

import math

from nnlib.engines.cpu.kernels.epilogue import apply_formula
from nnlib.engines.cpu.kernels.gemm import multiply_panel, one_run, row_table
from nnlib.engines.cpu.kernels.language import (
    FLOAT,
    Floats,
    Ints,
    inline,
    is_not_null,
    kernel,
    null_pointer,
    offset_unless_null,
    stack_allocator,
    unsigned_divmod,
)
from nnlib.engines.cpu.kernels.vectors import WIDTH, Vector, apply_relu, lane_sum, load, multiply_add, splat, store
from nnlib.engines.cpu.limits import WINOGRAD_POINTS

_A, _B = WINOGRAD_POINTS
_tile_buffer = stack_allocator(FLOAT, 36 * WIDTH)


@inline
def _input_transform_1d(
    d0: Vector, d1: Vector, d2: Vector, d3: Vector, d4: Vector, d5: Vector, out: Floats, step: int, count: int
) -> None:
    both, either = splat(_A**2 * _B**2), splat(-(_A**2) - _B**2)
    store(out, multiply_add(both, d0, multiply_add(either, d2, d4)), count)
    even, odd = multiply_add(splat(-(_B**2)), d2, d4), multiply_add(splat(-(_B**2)), d1, d3)
    store(out + step, multiply_add(splat(_A), odd, even), count)
    store(out + 2 * step, multiply_add(splat(-_A), odd, even), count)
    even, odd = multiply_add(splat(-(_A**2)), d2, d4), multiply_add(splat(-(_A**2)), d1, d3)
    store(out + 3 * step, multiply_add(splat(_B), odd, even), count)
    store(out + 4 * step, multiply_add(splat(-_B), odd, even), count)
    store(out + 5 * step, multiply_add(both, d1, multiply_add(either, d3, d5)), count)


@inline
def _output_transform_1d(m: Floats, step: int, count: int, out: Floats, out_step: int) -> None:
    m1, m2 = load(m + step, count), load(m + 2 * step, count)
    m3, m4 = load(m + 3 * step, count), load(m + 4 * step, count)
    even_a, odd_a, even_b, odd_b = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    store(out, load(m, count) + even_a + even_b, WIDTH)
    store(out + out_step, multiply_add(splat(_A), odd_a, splat(_B) * odd_b), WIDTH)
    store(out + 2 * out_step, multiply_add(splat(_A**2), even_a, splat(_B**2) * even_b), WIDTH)
    last = multiply_add(splat(_B**3), odd_b, load(m + 5 * step, count))
    store(out + 3 * out_step, multiply_add(splat(_A**3), odd_a, last), WIDTH)


@inline
def _pixel_at(line: Floats, column: int, columns: int, channels: int, count: int) -> Vector:
    return load(line + column * channels, count) if 0 <= column < columns else splat(0)


@inline
def _input_transform(
    image: Floats, top: int, left: int, lines: int, columns: int, channels: int, out: Floats, plane: int
) -> None:
    half = _tile_buffer()
    for c in range(0, channels, WIDTH):
        count = channels - c
        for i in range(6):
            line = image + ((top + i) * columns * channels + c)
            width = columns * (0 <= top + i < lines)
            _input_transform_1d(
                _pixel_at(line, left, width, channels, count), _pixel_at(line, left + 1, width, channels, count),
                _pixel_at(line, left + 2, width, channels, count), _pixel_at(line, left + 3, width, channels, count),
                _pixel_at(line, left + 4, width, channels, count), _pixel_at(line, left + 5, width, channels, count),
                half + i * WIDTH, 6 * WIDTH, WIDTH,
            )  # fmt: skip
        for j in range(6):
            d = half + 6 * j * WIDTH
            _input_transform_1d(
                load(d, WIDTH), load(d + WIDTH, WIDTH), load(d + 2 * WIDTH, WIDTH), load(d + 3 * WIDTH, WIDTH),
                load(d + 4 * WIDTH, WIDTH), load(d + 5 * WIDTH, WIDTH), out + (j * plane + c), 6 * plane, count,
            )  # fmt: skip


@inline
def _output_transform(
    sums: Floats, plane: int, count: int, y: Floats, lines: int, columns: int, line_size: int, filters: int,
    bias: Floats, addend: Floats, low: float, high: float, slope: float, epilogue: Ints,
) -> None:  # fmt: skip
    half, done = _tile_buffer(), _tile_buffer()
    for c in range(0, count, WIDTH):
        left = count - c
        offset = load(bias + c, left) if is_not_null(bias) else splat(0)
        for j in range(6):
            _output_transform_1d(sums + (j * plane + c), 6 * plane, left, half + j * WIDTH, 6 * WIDTH)
        for i in range(lines):
            _output_transform_1d(half + 6 * i * WIDTH, WIDTH, WIDTH, done, WIDTH)
            for j in range(columns):
                value = load(done + j * WIDTH, WIDTH) + offset
                cell = i * line_size + j * filters + c
                if is_not_null(addend):
                    value += load(addend + cell, left)
                store(y + cell, apply_relu(value, low, high, slope), left)
    for i in range(lines):
        apply_formula(epilogue, y + i * line_size, columns, count, filters)


@kernel
def squares_range(task: int, worker: int, x: Floats, ranges: Floats, pixels: int, channels: int, per_task: int) -> None:
    """Set ranges[task] to the least and the largest sum of a pixel's squares. Zero is left out; NaN is infinity."""
    least, largest = math.inf, 0.0
    for pixel in range(task * per_task, min(pixels, (task + 1) * per_task)):
        sums = splat(0)
        for c in range(0, channels, WIDTH):
            value = load(x + (pixel * channels + c), channels - c)
            sums = multiply_add(value, value, sums)
        size = lane_sum(sums)
        if 0 < size < least:
            least = size
        if not size <= largest:
            largest = size if size == size else math.inf
    ranges[2 * task], ranges[2 * task + 1] = least, largest


@kernel
def compare_ranges(task: int, worker: int, ranges: Floats, count: int, ratio: float, verdict: Floats) -> None:
    """Set `verdict` to 1 if the largest of all is less than `ratio` times the least, and otherwise to 0."""
    least, largest = math.inf, 0.0
    for i in range(count):
        least, largest = min(least, ranges[2 * i]), max(largest, ranges[2 * i + 1])
    verdict[0] = largest < least * ratio


@kernel
def winograd(
    task: int, worker: int,
    x: Floats, panels: Floats, y: Floats, bias: Floats, addend: Floats, low: float, high: float, slope: float,
    epilogue: Ints, scratch: Floats, tasks: Ints, in_lines: int, in_columns: int, channels: int, top: int, left: int,
    lines: int, columns: int, filters: int, height: int, width: int, in_plane: int, out_plane: int,
) -> None:  # fmt: skip
    """Transform some input tiles, multiply them with the filters, and transform the sums back.

    A task is a first tile, a count of them, and a first and last filter. `panels` is (panels, 36, C, width).
    """
    first, count = tasks[4 * task], tasks[4 * task + 1]
    down, across = (lines + 3) // 4, (columns + 3) // 4
    transformed = scratch + worker * 36 * (in_plane + out_plane)
    sums = transformed + 36 * in_plane
    in_rows = row_table()
    out_rows = row_table()
    run = one_run()
    run[0], run[1] = 0, channels
    for t in range(count):
        sample, place = unsigned_divmod(first + t, down * across)
        i, j = unsigned_divmod(place, across)
        image = x + sample * in_lines * in_columns * channels
        _input_transform(
            image, 4 * i - top, 4 * j - left, in_lines, in_columns, channels, transformed + t * channels, in_plane
        )
        in_rows[t], out_rows[t] = t * channels, t * width
    for k in range(tasks[4 * task + 2], tasks[4 * task + 3], max(width, 1)):
        filter_count = min(width, filters - k)
        for point in range(36):
            panel = panels + (36 * k + point * width) * channels
            multiply_panel(
                count, height, filter_count, transformed + point * in_plane, in_rows, run, 1, 1,
                panel, width, channels, panel + channels * width,
                sums + point * out_plane, out_rows, null_pointer(), null_pointer(), -math.inf, math.inf, 0.0,
            )  # fmt: skip
        for t in range(count):
            sample, place = unsigned_divmod(first + t, down * across)
            i, j = unsigned_divmod(place, across)
            cell = ((sample * lines + 4 * i) * columns + 4 * j) * filters + k
            _output_transform(
                sums + t * width, out_plane, filter_count, y + cell, min(4, lines - 4 * i), min(4, columns - 4 * j),
                columns * filters, filters, offset_unless_null(bias, k), offset_unless_null(addend, cell),
                low, high, slope, epilogue,
            )  # fmt: skip
