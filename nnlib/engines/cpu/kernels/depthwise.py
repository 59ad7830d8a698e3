"""Depthwise convolution with the usual 3 by 3 window, whose weights stay in registers for a whole line."""

from nnlib.engines.cpu.kernels.epilogue import apply_formula
from nnlib.engines.cpu.kernels.language import Floats, Ints, inline, is_not_null, kernel, prefetch, unsigned_divmod
from nnlib.engines.cpu.kernels.vectors import WIDTH, Vector, apply_relu, load, multiply_add, splat, store
from nnlib.engines.cpu.limits import CACHE_LINE


@inline
def _load_three(source: Floats, step: int, remaining: int) -> tuple[Vector, Vector, Vector]:
    return load(source, remaining), load(source + step, remaining), load(source + 2 * step, remaining)


@inline
def _column_product(lines: tuple[Floats, ...], at: int, line_size: int, weights: Vector, remaining: int) -> Vector:
    if not 0 <= at < line_size:
        return splat(0)
    total = load(lines[0] + at, remaining) * weights[0]
    total = multiply_add(load(lines[1] + at, remaining), weights[1], total)
    return multiply_add(load(lines[2] + at, remaining), weights[2], total)


@inline
def _line_or_zeros(image: Floats, line: int, height: int, line_size: int, zeros: Floats) -> Floats:
    return image + line * line_size if 0 <= line < height else zeros


@kernel
def depthwise_3x3(
    task: int, worker: int, x: Floats, y: Floats, weights: Floats, bias: Floats, low: float, high: float, slope: float,
    epilogue: Ints, zeros: Floats, height: int, line_size: int, channels: int, lines: int, columns: int, stride: int,
    top: int, margin: int, blocks: int, items: int, per_task: int,
) -> None:  # fmt: skip
    """Convolve `per_task` items, each a block of channels on a line of the result. A task takes whole lines.

    `zeros` is a line of padding.
    """
    for item in range(task * per_task, min(items, (task + 1) * per_task)):
        row, block = unsigned_divmod(item, blocks)
        sample, line = unsigned_divmod(row, lines)
        image = x + sample * height * line_size
        first = line * stride - top
        k = block * WIDTH
        window_lines = (
            _line_or_zeros(image, first, height, line_size, zeros) + k,
            _line_or_zeros(image, first + 1, height, line_size, zeros) + k,
            _line_or_zeros(image, first + 2, height, line_size, zeros) + k,
        )
        remaining = channels - k
        w = weights + k
        out = y + (row * columns * channels + k)
        start = load(bias + k, remaining) if is_not_null(bias) else splat(0)
        step = 3 * channels
        a = _load_three(w, step, remaining)
        b = _load_three(w + channels, step, remaining)
        c = _load_three(w + 2 * channels, step, remaining)
        prefetch_count = stride * stride * ((WIDTH + CACHE_LINE - 1) // CACHE_LINE)
        ahead = image + ((first + 3) * line_size + k * columns * stride * stride)
        at = -margin * channels
        for _ in range(columns):
            for _ in range(prefetch_count):
                prefetch(ahead)
                ahead += CACHE_LINE
            total = start + _column_product(window_lines, at, line_size, a, remaining)
            total += _column_product(window_lines, at + channels, line_size, b, remaining)
            total += _column_product(window_lines, at + 2 * channels, line_size, c, remaining)
            store(out, apply_relu(total, low, high, slope), remaining)
            at, out = at + stride * channels, out + channels
        if block == blocks - 1:
            apply_formula(epilogue, y + row * columns * channels, columns, channels, channels)
