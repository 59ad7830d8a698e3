"""The innermost step of every matrix product: a few rows by a few vectors of sums, held in registers."""

import itertools
from types import SimpleNamespace

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nnlib.engines.cpu.kernels.language import FLOAT, FLOATS, I64, INT, INTS, given, prefetch, primitive
from nnlib.engines.cpu.kernels.vectors import (
    LANES,
    REGISTER,
    TARGET,
    clamped,
    leaked,
    multiply_add,
    read,
    spread,
    write,
)
from nnlib.engines.cpu.limits import LINE

_PARAMETERS = {
    "columns": INT,
    "a": FLOATS, "a_rows": INTS, "runs": INTS, "run_count": INT, "a_step": INT,
    "b": FLOATS, "b_step": INT, "upcoming": FLOATS,
    "out": FLOATS, "out_rows": INTS, "bias": FLOATS, "addend": FLOATS,
    "low": FLOAT, "high": FLOAT, "slope": FLOAT,
}  # fmt: skip


@primitive(types.void(INT, *_PARAMETERS.values()))
def tile(builder: ir.IRBuilder, rows: ir.Value, *arguments: ir.Value) -> None:
    """Set out[out_rows[r] + j] to the rectified sum of bias[j], the same cell of `addend`, and row r times column j.

    The row is read in runs: for each (offset, length) of `runs`, from a[a_rows[r] + offset] on, `a_step` apart. `b` has
    the columns' values for one step side by side, `b_step` apart, padded to whole vectors. Each step also asks the
    cache for a line of `upcoming`.
    """
    vectors = builder.udiv(builder.add(arguments[0], I64(LANES - 1)), I64(LANES))
    done, most = builder.append_basic_block(), max(TARGET.tile_rows)
    switch = builder.switch(builder.add(builder.mul(vectors, I64(most)), rows), done)
    for width, heights in enumerate(TARGET.tile_rows, 1):
        for height in range(1, heights + 1):
            switch.add_case(I64(width * most + height), case := builder.append_basic_block())
            builder.position_at_end(case)
            name = f"tile_{height}_by_{width}"
            signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
            builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)
            builder.branch(done)
    builder.position_at_end(done)


def variants() -> ir.Module:
    """Return the functions that `tile` chooses from. Numba would compile them again for each use."""
    kinds = {INT: I64, FLOAT: ir.FloatType(), INTS: I64.as_pointer(), FLOATS: ir.FloatType().as_pointer()}
    module, signature = ir.Module(), ir.FunctionType(ir.VoidType(), [kinds[kind] for kind in _PARAMETERS.values()])
    for width, heights in enumerate(TARGET.tile_rows, 1):
        for height in range(1, heights + 1):
            function = ir.Function(module, signature, f"tile_{height}_by_{width}")
            function.attributes.add("noinline")
            builder = ir.IRBuilder(function.append_basic_block())
            arguments = SimpleNamespace(**dict(zip(_PARAMETERS, function.args, strict=True)))
            sums = [[cgutils.alloca_once_value(builder, REGISTER(None)) for _ in range(width)] for _ in range(height)]
            _fetch_next_rows(builder, arguments, height, width)
            _accumulate(builder, arguments, sums)
            _finish(builder, arguments, sums)
            builder.ret_void()
    return module


def _entry(builder: ir.IRBuilder, table: ir.Value, index: int) -> ir.Value:
    return builder.load(builder.gep(table, [I64(index)]))


def _fetch_next_rows(builder: ir.IRBuilder, t: SimpleNamespace, height: int, width: int) -> None:
    """A tile's rows are short and far apart, which the processor does not foresee."""

    def fetch(array: ir.Value) -> None:
        for r, column in itertools.product(range(height, 2 * height), range(0, width * LANES, LINE)):
            prefetch(builder, builder.gep(builder.gep(array, [_entry(builder, t.out_rows, r)]), [I64(column)]))

    fetch(t.out)
    with builder.if_then(given(builder, t.addend)):
        fetch(t.addend)


def _accumulate(builder: ir.IRBuilder, t: SimpleNamespace, sums: list[list[ir.Value]]) -> None:
    rows = [builder.gep(t.a, [_entry(builder, t.a_rows, r)]) for r in range(len(sums))]
    b, upcoming = cgutils.alloca_once_value(builder, t.b), cgutils.alloca_once_value(builder, t.upcoming)
    with cgutils.for_range(builder, t.run_count) as run:
        pair = builder.gep(t.runs, [builder.mul(run.index, I64(2))])
        start = _entry(builder, pair, 0)
        with cgutils.for_range(builder, _entry(builder, pair, 1)) as step:
            at = builder.add(start, builder.mul(step.index, t.a_step))
            columns = [read(builder, builder.gep(builder.load(b), [I64(j * LANES)])) for j in range(len(sums[0]))]
            for row, totals in zip(rows, sums, strict=True):
                value = spread(builder, builder.load(builder.gep(row, [at])), LANES)
                for column, total in zip(columns, totals, strict=True):
                    builder.store(multiply_add(builder, value, column, builder.load(total)), total)
            prefetch(builder, builder.load(upcoming))
            builder.store(builder.gep(builder.load(b), [t.b_step]), b)
            builder.store(builder.gep(builder.load(upcoming), [I64(LINE)]), upcoming)


def _finish(builder: ir.IRBuilder, t: SimpleNamespace, sums: list[list[ir.Value]]) -> None:
    height, width = len(sums), len(sums[0])
    counts = [*[None] * (width - 1), builder.sub(t.columns, I64((width - 1) * LANES))]
    cells = list(itertools.product(range(height), range(width)))
    starts = [_entry(builder, t.out_rows, r) for r in range(height)]

    def at(array: ir.Value, r: int, j: int) -> ir.Value:
        return builder.gep(builder.gep(array, [starts[r]]), [I64(j * LANES)])

    with builder.if_then(given(builder, t.bias)):
        biases = [read(builder, builder.gep(t.bias, [I64(j * LANES)]), counts[j]) for j in range(width)]
        for r, j in cells:
            builder.store(builder.fadd(builder.load(sums[r][j]), biases[j]), sums[r][j])
    with builder.if_then(given(builder, t.addend)):
        for r, j in cells:
            builder.store(
                builder.fadd(builder.load(sums[r][j]), read(builder, at(t.addend, r, j), counts[j])), sums[r][j]
            )
    with builder.if_else(builder.fcmp_unordered("!=", t.slope, t.slope.type(0)), likely=False) as (leaky, plain):
        with leaky:
            for r, j in cells:
                y = leaked(builder, builder.load(sums[r][j]), t.low, t.high, t.slope)
                write(builder, at(t.out, r, j), y, counts[j])
        with plain:
            for r, j in cells:
                write(builder, at(t.out, r, j), clamped(builder, builder.load(sums[r][j]), t.low, t.high), counts[j])
