"""Kernels that move values: padding, joining, transposing, and packing a matrix into panels."""

from llvmlite import ir
from numba import types

from nnlib.engines.cpu.kernels.language import (
    FLOATS,
    INT,
    INTS,
    Floats,
    Ints,
    inline,
    kernel,
    primitive,
    unsigned_divmod,
)
from nnlib.engines.cpu.kernels.vectors import LANES, WIDTH, emit_load, emit_store, load, splat, store
from nnlib.engines.cpu.vector_ir import I32, I64


@inline
def clear(out: Floats, count: int) -> None:
    for i in range(0, count, WIDTH):
        store(out + i, splat(0), count - i)


@kernel
def pad(
    task: int, worker: int, x: Floats, out: Floats, sources: Ints, lines: int, per_task: int,
    before: int, length: int, after: int,
) -> None:  # fmt: skip
    """`sources` has for each line of `out` where it starts in `x`, or -1 if it is all padding."""
    for line in range(task * per_task, min(lines, (task + 1) * per_task)):
        target = out + line * (before + length + after)
        kept = length * (sources[line] >= 0)
        clear(target, before)
        for i in range(0, kept, WIDTH):
            store(target + (before + i), load(x + (sources[line] + i), kept - i), kept - i)
        clear(target + (before + kept), length - kept + after)


@kernel
def copy_rows(
    task: int, worker: int, x: Floats, out: Floats, grid: Ints, length: int, rows: int, per_task: int
) -> None:
    """Copy rows of `length` values. They are numbered along three axes, each a size and its strides in x and out."""
    row = task * per_task
    stop = min(rows, (task + 1) * per_task)
    while row < stop:
        line, inner = unsigned_divmod(row, grid[6])
        outer, middle = unsigned_divmod(line, grid[3])
        source = x + (outer * grid[1] + middle * grid[4] + inner * grid[7])
        target = out + (outer * grid[2] + middle * grid[5] + inner * grid[8])
        count = min(grid[6] - inner, stop - row)
        for _ in range(count):
            for i in range(0, length, WIDTH):
                store(target + i, load(source + i, length - i), length - i)
            source, target = source + grid[7], target + grid[8]
        row += count


@primitive(types.void(FLOATS, INT, INT, INT, FLOATS, INTS, INT))
def transpose_block(builder: ir.IRBuilder, *arguments: ir.Value) -> None:
    """Write `kept` values of each column of a block to out[places[column]]. Rows that it lacks are zero."""
    x, stride, rows, columns, out, places, kept = arguments
    lines = []
    for i in range(LANES):
        count = builder.select(builder.icmp_signed(">", rows, I64(i)), columns, I64(0))
        row = builder.select(builder.icmp_signed(">", rows, I64(i)), builder.mul(stride, I64(i)), I64(0))
        lines.append(emit_load(builder, builder.gep(x, [row]), count))
    half = LANES // 2
    zipped = [ir.VectorType(I32, LANES)([s + i // 2 + i % 2 * LANES for i in range(LANES)]) for s in (0, half)]
    for _ in range(LANES.bit_length() - 1):
        lines = [builder.shuffle_vector(lines[i], lines[i + half], order) for i in range(half) for order in zipped]
    for i, line in enumerate(lines):
        with builder.if_then(builder.icmp_signed(">", columns, I64(i)), likely=True):
            emit_store(builder, builder.gep(out, [builder.load(builder.gep(places, [I64(i)]))]), line, kept)


@kernel
def transpose(
    task: int, worker: int, x: Floats, out: Floats, pieces: Ints, count: int, per_task: int, stride: int, places: Ints
) -> None:
    """Set out[places[column] + row] to x[row * stride + column].

    A piece is an offset in each array, its rows, as many once padded with zeros, and its first and last column.
    """
    for i in range(task * per_task, min(count, (task + 1) * per_task)):
        piece = pieces + 6 * i
        for column in range(piece[4], piece[5], LANES):
            for row in range(0, piece[3], LANES):
                source, target = x + (piece[0] + row * stride + column), out + (piece[1] + row)
                transpose_block(
                    source, stride, piece[2] - row, piece[5] - column, target, places + column, piece[3] - row
                )


@kernel
def pack(
    task: int, worker: int, x: Floats, out: Floats, rows: int, per_task: int,
    groups: int, columns: int, width: int, row_stride: int, group_stride: int,
) -> None:  # fmt: skip
    """Copy each group's columns into panels: (groups, panels, rows, width)."""
    panels = (columns + width - 1) // width
    first = task * per_task
    for group in range(groups):
        for row in range(first, min(rows, first + per_task)):
            source = x + (group * group_stride + row * row_stride)
            for panel in range(panels):
                target = out + ((group * panels + panel) * rows + row) * width
                for i in range(0, width, WIDTH):
                    column = panel * width + i
                    store(target + i, load(source + column, columns - column), width - i)
