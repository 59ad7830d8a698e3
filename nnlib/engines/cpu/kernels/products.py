"""Products whose right-hand matrix is not packed ahead."""

import math

from nnlib.engines.cpu.kernels.copying import transpose_block
from nnlib.engines.cpu.kernels.gemm import fill_row_offsets, multiply_panel, one_run, row_table
from nnlib.engines.cpu.kernels.language import FLOAT, Floats, Ints, inline, kernel, null_pointer, stack_allocator
from nnlib.engines.cpu.kernels.vectors import LANES, TARGET, WIDTH, load, store

_BLOCK_DEPTH = 128
_panel = stack_allocator(FLOAT, _BLOCK_DEPTH * LANES * len(TARGET.tile_rows))


@inline
def _pack_panel(b: Floats, depth: int, columns: int, step: int, stride: int, panel: Floats, places: Ints) -> None:
    """Either `step`, along the depth, or `stride`, along the columns, is 1. `places` are the panel's rows."""
    width = places[1]
    if stride == 1:
        for k in range(depth):
            for i in range(0, width, WIDTH):
                store(panel + (k * width + i), load(b + (k * step + i), columns - i), width - i)
    else:
        for i in range(0, width, LANES):
            for k in range(0, depth, LANES):
                transpose_block(b + (i * stride + k), stride, columns - i, depth - k, panel + i, places + k, LANES)


@kernel
def stacked_product(
    task: int, worker: int, a: Floats, b: Floats, out: Floats, pieces: Ints, count: int, per_task: int,
    depth: int, columns: int, a_stride: int, a_step: int, b_step: int, b_stride: int, width: int, height: int,
) -> None:  # fmt: skip
    """A piece is some rows of one product: an offset in each of the three arrays, and how many rows.

    A task packs its own right-hand matrix, a block at a time.
    """
    panel = _panel()
    run = one_run()
    none = null_pointer()
    places = fill_row_offsets(row_table(), _BLOCK_DEPTH, width)
    a_rows = row_table()
    out_rows = row_table()
    for i in range(task * per_task, min(count, (task + 1) * per_task)):
        piece = pieces + 4 * i
        fill_row_offsets(a_rows, piece[3], a_stride)
        fill_row_offsets(out_rows, piece[3], columns)
        for column in range(0, columns, max(width, 1)):
            target = out + (piece[2] + column)
            used = min(width, columns - column)
            for k in range(0, depth, _BLOCK_DEPTH):
                run[0], run[1] = k * a_step, min(_BLOCK_DEPTH, depth - k)
                block = b + (piece[1] + k * b_step + column * b_stride)
                _pack_panel(block, run[1], used, b_step, b_stride, panel, places)
                multiply_panel(
                    piece[3], height, used, a + piece[0], a_rows, run, 1, a_step, panel, width, 0, panel,
                    target, out_rows, none, target if k else none, -math.inf, math.inf, 0.0,
                )  # fmt: skip


@kernel
def gradient_by_filter(
    task: int, worker: int, dy: Floats, x: Floats, partial: Floats, lines: Ints, line_count: int, per_task: int,
    taps: Ints, tap_count: int, filters: int, pixels: int, pixel_step: int, columns: int, width: int, height: int,
) -> None:  # fmt: skip
    """Leave the share of some lines of dy in a kernel's gradient in partial[task], which is (filters, taps, columns).

    `lines` has where each line's first window lies in x, and `taps` where a window's own lines do. Each of those is
    `columns` neighbouring values, a whole number of vectors, which the tile reads in place.
    """
    run = one_run()
    none = null_pointer()
    first = task * per_task
    a_rows = fill_row_offsets(row_table(), filters, 1)
    out_rows = fill_row_offsets(row_table(), filters, tap_count * columns)
    run[0], run[1] = 0, pixels
    for line in range(first, min(line_count, first + per_task)):
        for tap in range(tap_count):
            for column in range(0, columns, max(width, 1)):
                b = x + (lines[line] + taps[tap] + column)
                out = partial + ((task * filters * tap_count + tap) * columns + column)
                multiply_panel(
                    filters, height, min(width, columns - column), dy + line * pixels * filters, a_rows, run, 1,
                    filters, b, pixel_step, 0, b, out, out_rows, none, out if line > first else none,
                    -math.inf, math.inf, 0.0,
                )  # fmt: skip
