"""Depthwise convolution with the usual 3 by 3 window, whose weights stay in registers for a whole line."""

from nnlib.engines.cpu.kernels.language import Floats, divide, given, helper, kernel, prefetch
from nnlib.engines.cpu.kernels.vectors import WIDTH, Vector, load, multiply_add, rectify, splat, store
from nnlib.engines.cpu.limits import LINE


@helper
def _three(source: Floats, step: int, left: int) -> tuple[Vector, Vector, Vector]:
    return load(source, left), load(source + step, left), load(source + 2 * step, left)


@helper
def _column(lines: tuple[Floats, ...], at: int, line_size: int, weights: Vector, left: int) -> Vector:
    if not 0 <= at < line_size:
        return splat(0)
    total = load(lines[0] + at, left) * weights[0]
    total = multiply_add(load(lines[1] + at, left), weights[1], total)
    return multiply_add(load(lines[2] + at, left), weights[2], total)


@helper
def _line(image: Floats, line: int, height: int, line_size: int, zeros: Floats) -> Floats:
    return image + line * line_size if 0 <= line < height else zeros


@kernel
def depthwise_3x3(
    task: int, worker: int, x: Floats, y: Floats, weights: Floats, bias: Floats, low: float, high: float, slope: float,
    zeros: Floats, height: int, line_size: int, channels: int, lines: int, columns: int, stride: int,
    top: int, margin: int, blocks: int, items: int, per_task: int,
) -> None:  # fmt: skip
    """An item is one of the `blocks` of channels, on one line of the result. `zeros` is a line of padding."""
    for item in range(task * per_task, min(items, (task + 1) * per_task)):
        row, block = divide(item, blocks)
        sample, line = divide(row, lines)
        image, first, k = x + sample * height * line_size, line * stride - top, block * WIDTH
        seen = (
            _line(image, first, height, line_size, zeros) + k,
            _line(image, first + 1, height, line_size, zeros) + k,
            _line(image, first + 2, height, line_size, zeros) + k,
        )
        left, w, out = channels - k, weights + k, y + (row * columns * channels + k)
        start, step = load(bias + k, left) if given(bias) else splat(0), 3 * channels
        a, b, c = _three(w, step, left), _three(w + channels, step, left), _three(w + 2 * channels, step, left)
        fetches = stride * stride * ((WIDTH + LINE - 1) // LINE)
        ahead, at = image + ((first + 3) * line_size + k * columns * stride * stride), -margin * channels
        for _ in range(columns):
            for _ in range(fetches):
                prefetch(ahead)
                ahead += LINE
            total = start + _column(seen, at, line_size, a, left)
            total += _column(seen, at + channels, line_size, b, left)
            total += _column(seen, at + 2 * channels, line_size, c, left)
            store(out, rectify(total, low, high, slope), left)
            at, out = at + stride * channels, out + channels
