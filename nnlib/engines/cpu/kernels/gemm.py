"""The matrix product behind dense layers, convolution and both its gradients. It reads windows where they lie."""

import math

from nnlib.engines.cpu.kernels.language import INT, Floats, Ints, absent, divide, helper, kernel, on_stack, optional
from nnlib.engines.cpu.kernels.microkernel import tile
from nnlib.engines.cpu.limits import LINE, MAX_TASK_ROWS

row_table = on_stack(INT, MAX_TASK_ROWS + 16)
"""A tile looks at the entries after its own, to prefetch."""


@helper
def _locate(grid: Ints, first: int, count: int, a_rows: Ints, out_rows: Ints) -> None:
    """`grid` has four axes, each a size, a stride in a and a stride in out."""
    done = 0
    while done < count:
        line, inner = divide(first + done, grid[9])
        line, third = divide(line, grid[6])
        outer, second = divide(line, grid[3])
        a = outer * grid[1] + second * grid[4] + third * grid[7]
        out = outer * grid[2] + second * grid[5] + third * grid[8]
        for i in range(inner, min(grid[9], inner + count - done)):
            a_rows[done], out_rows[done] = a + i * grid[10], out + i * grid[11]
            done += 1


@helper
def multiply_panel(
    rows: int, height: int, columns: int,
    a: Floats, a_rows: Ints, runs: Ints, run_count: int, a_step: int,
    b: Floats, width: int, depth: int, upcoming: Floats,
    out: Floats, out_rows: Ints, bias: Floats, addend: Floats, low: float, high: float, slope: float,
) -> None:  # fmt: skip
    """Cover `rows` with tiles of nearly equal height. The first few fetch the panel `upcoming` into the cache."""
    tiles = (rows + height - 1) // height
    short, taller = divide(rows, tiles)
    row = 0
    for i in range(tiles):
        count, ahead = short + (i < taller), upcoming + i * depth * LINE if i * LINE < width else b
        tile(
            count, columns, a, a_rows + row, runs, run_count, a_step, b, width, ahead,
            out, out_rows + row, bias, addend, low, high, slope,
        )  # fmt: skip
        row += count


@kernel
def product(
    task: int, worker: int,
    a: Floats, b: Floats, out: Floats, bias: Floats, addend: Floats, low: float, high: float, slope: float,
    tasks: Ints, grid: Ints, runs: Ints, runs_per_block: int, a_step: int, height: int, width: int, panel_size: int,
) -> None:  # fmt: skip
    """`b` is in panels of `width` columns. A task's rows stay in the cache while its panels pass, a block at a time."""
    t = tasks + 9 * task
    rows, columns, first_run, last_run = t[1], t[2], t[3], t[4]
    a, b, out, addend, bias = a + t[5], b + t[6], out + t[7], optional(addend, t[7]), optional(bias, t[8])
    a_rows, out_rows = row_table(), row_table()
    _locate(grid, t[0], rows, a_rows, out_rows)
    for run in range(first_run, max(last_run, first_run + 1), max(runs_per_block, 1)):
        run_count, depth = min(runs_per_block, last_run - run), 0
        for i in range(run, run + run_count):
            depth += runs[2 * i + 1]
        is_last, panel = run + run_count == last_run, b
        for column in range(0, columns, max(width, 1)):
            following = panel + panel_size if is_last or column + width < columns else b + depth * width
            multiply_panel(
                rows, height, min(width, columns - column), a, a_rows, runs + 2 * run, run_count, a_step,
                panel, width, depth, following,
                out + column, out_rows, optional(bias, column), optional(addend, column),
                low if is_last else -math.inf, high if is_last else math.inf, slope if is_last else 0.0,
            )  # fmt: skip
            panel += panel_size
        b, bias, addend = b + depth * width, absent(), out
