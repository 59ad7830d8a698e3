"""The GEMM microkernel: a tile of a few rows by a few vectors of sums, held in registers."""

import itertools
from types import SimpleNamespace

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nnlib.engines.cpu.kernels.language import FLOAT, FLOATS, INT, INTS, is_not_null, prefetch, primitive
from nnlib.engines.cpu.kernels.vectors import (
    LANES,
    REGISTER,
    TARGET,
    emit_clamp,
    emit_leaky_relu,
    emit_load,
    emit_store,
    multiply_add,
)
from nnlib.engines.cpu.limits import CACHE_LINE
from nnlib.engines.cpu.vector_ir import I64, emit_splat

_PARAMETERS = {
    "columns": INT,
    "a": FLOATS, "a_rows": INTS, "runs": INTS, "run_count": INT, "a_step": INT,
    "b": FLOATS, "b_step": INT, "upcoming": FLOATS,
    "out": FLOATS, "out_rows": INTS, "bias": FLOATS, "addend": FLOATS,
    "low": FLOAT, "high": FLOAT, "slope": FLOAT,
}  # fmt: skip


@primitive(types.void(INT, *_PARAMETERS.values()))
def tile(builder: ir.IRBuilder, rows: ir.Value, *arguments: ir.Value) -> None:
    """Set out[out_rows[r] + j] to the activated sum of bias[j], the same cell of `addend`, and row r times column j.

    The row is read in runs: for each (offset, length) of `runs`, from a[a_rows[r] + offset] on, `a_step` apart. `b` has
    the columns' values for one step side by side, `b_step` apart, padded to whole vectors. Each step also asks the
    cache for a line of `upcoming`.
    """
    vectors = builder.udiv(builder.add(arguments[0], I64(LANES - 1)), I64(LANES))
    done = builder.append_basic_block()
    most = max(TARGET.tile_rows)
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


def build_tile_variants() -> ir.Module:
    """Return the functions that `tile` chooses from. Numba would compile them again for each use."""
    kinds = {INT: I64, FLOAT: ir.FloatType(), INTS: I64.as_pointer(), FLOATS: ir.FloatType().as_pointer()}
    module = ir.Module()
    signature = ir.FunctionType(ir.VoidType(), [kinds[kind] for kind in _PARAMETERS.values()])
    for width, heights in enumerate(TARGET.tile_rows, 1):
        for height in range(1, heights + 1):
            function = ir.Function(module, signature, f"tile_{height}_by_{width}")
            function.attributes.add("noinline")
            builder = ir.IRBuilder(function.append_basic_block())
            arguments = SimpleNamespace(**dict(zip(_PARAMETERS, function.args, strict=True)))
            sums = [[cgutils.alloca_once_value(builder, REGISTER(None)) for _ in range(width)] for _ in range(height)]
            _prefetch_next_rows(builder, arguments, height, width)
            _accumulate(builder, arguments, sums)
            _emit_epilogue(builder, arguments, sums)
            builder.ret_void()
    return module


def _load_entry(builder: ir.IRBuilder, table: ir.Value, index: int) -> ir.Value:
    return builder.load(builder.gep(table, [I64(index)]))


def _prefetch_next_rows(builder: ir.IRBuilder, args: SimpleNamespace, height: int, width: int) -> None:
    """Prefetch the next tile's results. Their rows are short and far apart, which the processor does not foresee."""

    def fetch(array: ir.Value) -> None:
        for r, column in itertools.product(range(height, 2 * height), range(0, width * LANES, CACHE_LINE)):
            prefetch(builder, builder.gep(builder.gep(array, [_load_entry(builder, args.out_rows, r)]), [I64(column)]))

    fetch(args.out)
    with builder.if_then(is_not_null(builder, args.addend)):
        fetch(args.addend)


def _accumulate(builder: ir.IRBuilder, args: SimpleNamespace, sums: list[list[ir.Value]]) -> None:
    rows = [builder.gep(args.a, [_load_entry(builder, args.a_rows, r)]) for r in range(len(sums))]
    b, upcoming = cgutils.alloca_once_value(builder, args.b), cgutils.alloca_once_value(builder, args.upcoming)
    with cgutils.for_range(builder, args.run_count) as run:
        pair = builder.gep(args.runs, [builder.mul(run.index, I64(2))])
        start = _load_entry(builder, pair, 0)
        with cgutils.for_range(builder, _load_entry(builder, pair, 1)) as step:
            at = builder.add(start, builder.mul(step.index, args.a_step))
            columns = [emit_load(builder, builder.gep(builder.load(b), [I64(j * LANES)])) for j in range(len(sums[0]))]
            for row, totals in zip(rows, sums, strict=True):
                value = emit_splat(builder, builder.load(builder.gep(row, [at])), LANES)
                for column, total in zip(columns, totals, strict=True):
                    builder.store(multiply_add(builder, value, column, builder.load(total)), total)
            prefetch(builder, builder.load(upcoming))
            builder.store(builder.gep(builder.load(b), [args.b_step]), b)
            builder.store(builder.gep(builder.load(upcoming), [I64(CACHE_LINE)]), upcoming)


def _emit_epilogue(builder: ir.IRBuilder, args: SimpleNamespace, sums: list[list[ir.Value]]) -> None:
    height, width = len(sums), len(sums[0])
    counts = [*[None] * (width - 1), builder.sub(args.columns, I64((width - 1) * LANES))]
    cells = list(itertools.product(range(height), range(width)))
    starts = [_load_entry(builder, args.out_rows, r) for r in range(height)]

    def at(array: ir.Value, r: int, j: int) -> ir.Value:
        return builder.gep(builder.gep(array, [starts[r]]), [I64(j * LANES)])

    with builder.if_then(is_not_null(builder, args.bias)):
        biases = [emit_load(builder, builder.gep(args.bias, [I64(j * LANES)]), counts[j]) for j in range(width)]
        for r, j in cells:
            builder.store(builder.fadd(builder.load(sums[r][j]), biases[j]), sums[r][j])
    with builder.if_then(is_not_null(builder, args.addend)):
        for r, j in cells:
            total = builder.fadd(builder.load(sums[r][j]), emit_load(builder, at(args.addend, r, j), counts[j]))
            builder.store(total, sums[r][j])
    with builder.if_else(builder.fcmp_unordered("!=", args.slope, args.slope.type(0)), likely=False) as (leaky, plain):
        with leaky:
            for r, j in cells:
                y = emit_leaky_relu(builder, builder.load(sums[r][j]), args.low, args.high, args.slope)
                emit_store(builder, at(args.out, r, j), y, counts[j])
        with plain:
            for r, j in cells:
                y = emit_clamp(builder, builder.load(sums[r][j]), args.low, args.high)
                emit_store(builder, at(args.out, r, j), y, counts[j])
