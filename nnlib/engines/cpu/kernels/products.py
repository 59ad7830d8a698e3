"""Products of stacks of matrices. A task packs its own right-hand matrix, a block at a time."""

import math

from nnlib.engines.cpu.kernels.copying import transpose_block
from nnlib.engines.cpu.kernels.gemm import multiply_panel, one_run, row_table, rows_apart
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
    """A piece is some rows of one product: an offset in each of the three arrays, and how many rows."""
    panel, run, none = _panel(), one_run(), null_pointer()
    places, a_rows, out_rows = rows_apart(row_table(), _BLOCK_DEPTH, width), row_table(), row_table()
    for i in range(task * per_task, min(count, (task + 1) * per_task)):
        piece = pieces + 4 * i
        rows_apart(a_rows, piece[3], a_stride)
        rows_apart(out_rows, piece[3], columns)
        for column in range(0, columns, max(width, 1)):
            target, used = out + (piece[2] + column), min(width, columns - column)
            for k in range(0, depth, _BLOCK_DEPTH):
                run[0], run[1] = k * a_step, min(_BLOCK_DEPTH, depth - k)
                block = b + (piece[1] + k * b_step + column * b_stride)
                _pack_panel(block, run[1], used, b_step, b_stride, panel, places)
                multiply_panel(
                    piece[3], height, used, a + piece[0], a_rows, run, 1, a_step, panel, width, 0, panel,
                    target, out_rows, none, target if k else none, -math.inf, math.inf, 0.0,
                )  # fmt: skip
