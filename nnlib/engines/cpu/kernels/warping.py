"""Affine warps of images. Coordinates are rounded as in the reference, since that decides a tie between pixels."""

from nnlib.engines.cpu.kernels.language import FLOAT, Floats, inline, kernel, unsigned_divmod
from nnlib.reference.warping import FILL_MODES

_CONSTANT, _REFLECT, _WRAP = map(FILL_MODES.index, ("constant", "reflect", "wrap"))


@inline
def _move_inside(at: float, length: int, fill_mode: int) -> float:
    last = FLOAT(length - 1)
    if fill_mode == _CONSTANT or 0 <= at <= last:
        return at
    if fill_mode == _REFLECT:
        period = FLOAT(2 * length)
        at = FLOAT(at - 2 * length * int(at / (2 * length)))
        if at < 0:
            at = at + period if at < -length else -at - FLOAT(1)
        if at >= length:
            at = period - at - FLOAT(1)
    elif fill_mode == _WRAP:
        periods = int(at / max(last, FLOAT(1)))
        at -= FLOAT(length * (periods - 1 if at < 0 else periods))
    return min(max(at, FLOAT(0)), last)


@inline
def _cell_and_share(at: float, nearest: int) -> tuple[int, float]:
    """Return the cell that a coordinate reads, and the weight of the next one."""
    if nearest:
        return int(at + (0.5 if at > 0 else -0.5)), FLOAT(0)
    cell = int(at)
    cell -= at < FLOAT(cell)
    return cell, at - FLOAT(cell)


@kernel
def affine_warp(
    task: int, worker: int, x: Floats, transforms: Floats, y: Floats, nearest: int, fill_mode: int, fill: float,
    height: int, width: int, channels: int, new_height: int, new_width: int, lines: int, per_task: int,
) -> None:  # fmt: skip
    """A task is a run of `lines`, which are the rows of all results."""
    one = FLOAT(1)
    stride = width * channels
    for line in range(task * per_task, min(lines, (task + 1) * per_task)):
        sample, new_row = unsigned_divmod(line, new_height)
        t = transforms + 8 * sample
        a0, a1, a2, b0, b1, b2 = t[0], t[1] * FLOAT(new_row), t[2], t[3], t[4] * FLOAT(new_row), t[5]
        for new_column in range(new_width):
            at = FLOAT(new_column)
            column, right = _cell_and_share(_move_inside(a0 * at + a1 + a2, width, fill_mode), nearest)
            row, down = _cell_and_share(_move_inside(b0 * at + b1 + b2, height, fill_mode), nearest)
            source = x + ((sample * height + row) * stride + column * channels)
            target = y + (line * new_width + new_column) * channels
            has_top, has_bottom = 0 <= row < height, -1 <= row < height - 1
            has_left, has_right = 0 <= column < width, -1 <= column < width - 1
            for c in range(channels):
                value = source[c] if has_top and has_left else fill
                if not nearest:
                    top_right = source[c + channels] if has_top and has_right else fill
                    bottom_left = source[c + stride] if has_bottom and has_left else fill
                    bottom_right = source[c + stride + channels] if has_bottom and has_right else fill
                    top = value * (one - right) + top_right * right
                    value = top * (one - down) + (bottom_left * (one - right) + bottom_right * right) * down
                target[c] = value
