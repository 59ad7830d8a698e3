"""Bilinear resizing of a decoded photograph."""

from nnlib.engines.cpu.kernels.language import FLOAT, Bytes, Floats, Ints, kernel


@kernel
def interpolate_bytes(
    task: int, worker: int, x: Bytes, rows: Ints, down: Floats, columns: Ints, across: Floats, y: Floats,
    height: int, width: int, channels: int,
) -> None:  # fmt: skip
    """`rows` and `columns` hold the offsets of each new pixel's first neighbour, and then those of its second."""
    for row in range(height):
        above, below, lower_share = rows[row], rows[height + row], down[row]
        for column in range(width):
            left, right, right_share = columns[column], columns[width + column], across[column]
            target = y + (row * width + column) * channels
            for c in range(channels):
                top = FLOAT(x[above + left + c])
                top += (FLOAT(x[above + right + c]) - top) * right_share
                bottom = FLOAT(x[below + left + c])
                bottom += (FLOAT(x[below + right + c]) - bottom) * right_share
                target[c] = top + (bottom - top) * lower_share
