"""Local response normalisation across channels, with the exponent that nearly all nets use."""

from nnlib.engines.cpu.kernels.copying import clear
from nnlib.engines.cpu.kernels.language import FLOAT, Floats, kernel, stack_allocator
from nnlib.engines.cpu.kernels.vectors import WIDTH, load, multiply_add, splat, sqrt, store
from nnlib.engines.cpu.limits import MAX_RESPONSE_WIDTH

_squares = stack_allocator(FLOAT, MAX_RESPONSE_WIDTH + WIDTH)


@kernel
def normalize_response(
    task: int, worker: int, x: Floats, y: Floats, size: int, share: float, k: float,
    rows: int, channels: int, per_task: int,
) -> None:  # fmt: skip
    """y = x * (k + share * s) ** -0.75, where s sums the squares of `size` neighbouring channels."""
    squares = _squares()
    clear(squares, channels + size + WIDTH)
    for row in range(task * per_task, min(rows, (task + 1) * per_task)):
        for c in range(0, channels, WIDTH):
            value = load(x + (row * channels + c), channels - c)
            store(squares + (size // 2 + c), value * value, channels - c)
        for c in range(0, channels, WIDTH):
            cell = row * channels + c
            total = splat(0)
            for i in range(size):
                total += load(squares + (c + i), WIDTH)
            half_power = sqrt(multiply_add(splat(share), total, splat(k)))
            store(y + cell, load(x + cell, channels - c) / (half_power * sqrt(half_power)), channels - c)
