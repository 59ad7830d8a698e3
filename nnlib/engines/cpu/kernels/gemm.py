"""The implicit-GEMM kernel behind dense layers, convolution and both its gradients. It needs no im2col buffer."""

import math

from nnlib.engines.cpu.kernels.epilogue import apply_formula
from nnlib.engines.cpu.kernels.language import (
    INT,
    Floats,
    Ints,
    inline,
    kernel,
    null_pointer,
    offset_unless_null,
    stack_allocator,
    unsigned_divmod,
)
from nnlib.engines.cpu.kernels.microkernel import tile
from nnlib.engines.cpu.limits import CACHE_LINE, MAX_TASK_ROWS

row_table = stack_allocator(INT, MAX_TASK_ROWS + 16)
"""A tile looks at the entries after its own, to prefetch."""
one_run = stack_allocator(INT, 2)


@inline
def fill_row_offsets(table: Ints, rows: int, stride: int) -> Ints:
    for row in range(rows):
        table[row] = row * stride
    return table


@inline
def _locate_rows(grid: Ints, first: int, count: int, a_rows: Ints, out_rows: Ints) -> None:
    """Fill in the offsets of `count` rows in a and in out. `grid` has four axes, each a size and those two strides."""
    done = 0
    while done < count:
        line, inner = unsigned_divmod(first + done, grid[9])
        line, third = unsigned_divmod(line, grid[6])
        outer, second = unsigned_divmod(line, grid[3])
        a = outer * grid[1] + second * grid[4] + third * grid[7]
        out = outer * grid[2] + second * grid[5] + third * grid[8]
        for i in range(inner, min(grid[9], inner + count - done)):
            a_rows[done], out_rows[done] = a + i * grid[10], out + i * grid[11]
            done += 1


@inline
def multiply_panel(
    rows: int, height: int, columns: int,
    a: Floats, a_rows: Ints, runs: Ints, run_count: int, a_step: int,
    b: Floats, width: int, depth: int, next_panel: Floats,
    out: Floats, out_rows: Ints, bias: Floats, addend: Floats, low: float, high: float, slope: float,
) -> None:  # fmt: skip
    """Cover `rows` with tiles of nearly equal height. The first few fetch the panel `next_panel` into the cache."""
    tiles = (rows + height - 1) // height
    short, taller = unsigned_divmod(rows, tiles)
    row = 0
    for i in range(tiles):
        count = short + (i < taller)
        ahead = next_panel + i * depth * CACHE_LINE if i * CACHE_LINE < width else b
        tile(
            count, columns, a, a_rows + row, runs, run_count, a_step, b, width, ahead,
            out, out_rows + row, bias, addend, low, high, slope,
        )  # fmt: skip
        row += count


@kernel
def product(
    task: int, worker: int,
    a: Floats, b: Floats, out: Floats, bias: Floats, addend: Floats, low: float, high: float, slope: float,
    epilogue: Ints,
    tasks: Ints, grid: Ints, runs: Ints, runs_per_block: int, a_step: int, height: int, width: int, panel_size: int,
) -> None:  # fmt: skip
    """Compute one task of a matrix product, with its bias, addend and activation.

    `b` is in panels of `width` columns. A task's rows stay in the cache while its panels pass, a block at a time.
    An `epilogue` needs rows of `out` that are evenly spaced.
    """
    t = tasks + 9 * task  # as `tuned.gemm.plan` lays it out
    rows, columns, first_run, last_run = t[1], t[2], t[3], t[4]
    a += t[5]
    b += t[6]
    out += t[7]
    addend = offset_unless_null(addend, t[7])
    bias = offset_unless_null(bias, t[8])
    a_rows, out_rows = row_table(), row_table()
    _locate_rows(grid, t[0], rows, a_rows, out_rows)
    for run in range(first_run, max(last_run, first_run + 1), max(runs_per_block, 1)):
        run_count = min(runs_per_block, last_run - run)
        depth = 0
        for i in range(run, run + run_count):
            depth += runs[2 * i + 1]
        is_last = run + run_count == last_run
        panel = b
        for column in range(0, columns, max(width, 1)):
            following = panel + panel_size if is_last or column + width < columns else b + depth * width
            multiply_panel(
                rows, height, min(width, columns - column), a, a_rows, runs + 2 * run, run_count, a_step,
                panel, width, depth, following,
                out + column, out_rows, offset_unless_null(bias, column), offset_unless_null(addend, column),
                low if is_last else -math.inf, high if is_last else math.inf, slope if is_last else 0.0,
            )  # fmt: skip
            panel += panel_size
        b += depth * width
        bias = null_pointer()
        addend = out
    row_stride = grid[11]
    apply_formula(epilogue, out + out_rows[0], rows, columns, row_stride)
