"""A traced formula as a kernel. It takes the inputs, the result, the constants, and a table of sizes.

The result is rows of `columns` values, numbered along two axes. The table holds all its values, `columns`, the size of
the second axis, the rows of a task and the result's stride, and then each input's strides along those two axes. Along a
row, an input either has a value for each column, or one for all.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence

import llvmlite.binding as llvm
from llvmlite import ir

from nnlib.engines.cpu import limits, target
from nnlib.engines.cpu.formulas import ShortRows
from nnlib.engines.cpu.formulas.functions import FUNCTIONS
from nnlib.engines.cpu.formulas.vectors import Lanes
from nnlib.engines.cpu.vector_ir import I32, I64, call_intrinsic, emit_splat
from nnlib.reference.formula_tracing import REDUCTIONS, VectorInstruction

_FLOAT = ir.FloatType()
_Values = dict[int, Lanes]
"""By the place of the instruction."""


def compile_kernel(
    symbol: str, instructions: Sequence[VectorInstruction], varies: Sequence[bool], short_rows: ShortRows | None
) -> bytes:
    """Return an object file. `varies` tells for each input whether it has a value for each column."""
    module = ir.Module()
    _KernelWriter(module, symbol, instructions, varies).write_task(short_rows)
    compiled = llvm.parse_assembly(str(module), llvm.create_context())
    return target.current().machine().emit_object(compiled)


class _KernelWriter:
    def __init__(
        self, module: ir.Module, symbol: str, instructions: Sequence[VectorInstruction], varies: Sequence[bool]
    ) -> None:
        self._function = ir.Function(module, ir.FunctionType(I64, [I64.as_pointer(), I64, I64]), symbol)
        self._builder = ir.IRBuilder(self._function.append_basic_block())
        self._instructions = instructions
        self._varies = varies
        self._lanes = target.current().lanes
        self._vector = ir.VectorType(_FLOAT, self._lanes)
        self._rows: list[ir.Value] = []
        """Where each input's present row starts."""
        self._out: ir.Value = None
        self._length: ir.Value = None
        self._spilled: int | None = None
        """The instruction whose values the result's row holds for now, so that they are computed only once."""

    def write_task(self, short_rows: ShortRows | None) -> None:
        builder = self._builder
        block, task, _ = self._function.args
        inputs = len(self._varies)
        kinds = I64(sum(limits.ARRAY_ARGUMENT << 2 * i for i in range(inputs + 3)))
        with builder.if_then(builder.icmp_signed("<", task, I64(0))):
            builder.ret(kinds)
        addresses = [self._read(block, i) for i in range(inputs + 3)]
        *arrays, out, constants = (builder.inttoptr(address, _FLOAT.as_pointer()) for address in addresses[:-1])
        table = builder.inttoptr(addresses[-1], I64.as_pointer())
        size, columns, middle, per_task, stride, *strides = (self._read(table, i) for i in range(5 + 2 * inputs))
        fixed = {
            place: self._splat(self._read(constants, operands[0]))
            for place, (operation, operands) in enumerate(self._instructions)
            if operation == "constant"
        }

        first = builder.mul(task, per_task)
        rows = builder.udiv(builder.add(size, builder.sub(columns, I64(1))), columns)
        stop = self._minimum(rows, builder.add(first, per_task))
        if short_rows:
            with self._loop(first, stop, self._lanes // short_rows.columns, []) as (row, _):
                self._rows = [
                    builder.gep(x, [builder.mul(row, step)]) for x, step in zip(arrays, strides[1::2], strict=True)
                ]
                self._out = builder.gep(out, [builder.mul(row, stride)])
                self._write_short_rows(dict(fixed), builder.sub(stop, row), short_rows)
            builder.ret(kinds)
            return
        with self._loop(first, stop, 1, []) as (row, _):
            outer, inner = builder.udiv(row, middle), builder.urem(row, middle)
            self._rows = [
                builder.gep(array, [builder.add(builder.mul(outer, outer_step), builder.mul(inner, inner_step))])
                for array, outer_step, inner_step in zip(arrays, strides[::2], strides[1::2], strict=True)
            ]
            self._length = self._minimum(columns, builder.sub(size, builder.mul(row, columns)))
            self._out = builder.gep(out, [builder.mul(row, stride)])
            self._write_row(dict(fixed))
        builder.ret(kinds)

    def _write_row(self, known: _Values) -> None:
        """Compute first what is the same for the whole row. Each reduction takes a pass over it."""
        for place, (operation, operands) in enumerate(self._instructions):
            if operation in REDUCTIONS:
                known[place] = self._reduce(operation, operands[0], known)
            elif operation == "input" and not self._varies[operands[0]]:
                known[place] = self._splat(self._builder.load(self._rows[operands[0]]))
            elif operation not in ("input", "constant") and known.keys() >= set(operands):
                known[place] = self._apply(operation, [known[operand] for operand in operands])

        def store(column: ir.Value, mask: ir.Value, _: Sequence[ir.Value]) -> Sequence[ir.Value]:
            self._store(self._compute(len(self._instructions) - 1, dict(known), column, mask).value, column, mask)
            return []

        self._sweep(store, [])

    def _write_short_rows(self, values: _Values, rows_left: ir.Value, layout: ShortRows) -> None:
        """Compute as many rows as fit in one vector. A reduction shuffles each of a row's values into all its lanes."""
        builder = self._builder
        columns = layout.columns
        rows = self._minimum(rows_left, I64(self._lanes // columns))
        cells = [divmod(min(lane, self._lanes // columns * columns - 1), columns) for lane in range(self._lanes)]

        def shuffle(x: Lanes, sources: list[int]) -> Lanes:
            return Lanes(builder, builder.shuffle_vector(x.value, x.value, ir.VectorType(I32, self._lanes)(sources)))

        for place, (operation, operands) in enumerate(self._instructions):
            if operation == "input":
                by_row = layout.varies[operands[0]]
                width = columns if self._varies[operands[0]] else 1
                count = builder.mul(rows, I64(width)) if by_row else I64(width)
                loaded = self._load(self._rows[operands[0]], self._first_lanes(count))
                values[place] = shuffle(loaded, [row * width * by_row + column % width for row, column in cells])
            elif operation in REDUCTIONS:
                terms = (shuffle(values[operands[0]], [row * columns + j for row, _ in cells]) for j in range(columns))
                values[place] = functools.reduce(FUNCTIONS["add" if operation == "row_sum" else "maximum"], terms)
            elif operation != "constant":
                values[place] = self._apply(operation, [values[operand] for operand in operands])
        result = values[len(self._instructions) - 1]
        self._store(result.value, I64(0), self._first_lanes(builder.mul(rows, I64(columns))))

    def _first_lanes(self, count: ir.Value) -> ir.Value:
        """Return the mask of that many lanes."""
        counts = emit_splat(self._builder, self._builder.trunc(count, I32), self._lanes)
        return self._builder.icmp_signed("<", counts.type(list(range(self._lanes))), counts)

    def _compute(self, place: int, values: _Values, column: ir.Value, mask: ir.Value) -> Lanes:
        """Return an instruction's values from `column` on, and add to `values` all that this takes."""
        if place not in values:
            operation, operands = self._instructions[place]
            if place == self._spilled:
                values[place] = self._load(self._builder.gep(self._out, [column]), mask)
            elif operation == "input":
                values[place] = self._load(self._builder.gep(self._rows[operands[0]], [column]), mask)
            else:
                values[place] = self._apply(operation, [self._compute(x, values, column, mask) for x in operands])
        return values[place]

    def _apply(self, operation: str, operands: Sequence[Lanes]) -> Lanes:
        if operation == "to_number":
            return Lanes(self._builder, self._builder.uitofp(operands[0].value, self._vector))
        return FUNCTIONS[operation](*operands)

    def _reduce(self, operation: str, place: int, known: _Values) -> Lanes:
        """Sums are in float64, so that a long row does not drift."""
        builder = self._builder
        is_sum = operation == "row_sum"
        neutral = 0.0 if is_sum else -math.inf
        totals = ir.VectorType(ir.DoubleType() if is_sum else _FLOAT, self._lanes)
        spills = self._spilled is None and self._instructions[place].operation == "exp"

        def combine(a: ir.Value, b: ir.Value) -> ir.Value:
            return builder.fadd(a, b) if is_sum else FUNCTIONS["maximum"](Lanes(builder, a), Lanes(builder, b)).value

        def accumulate(column: ir.Value, mask: ir.Value, so_far: Sequence[ir.Value]) -> Sequence[ir.Value]:
            value = self._compute(place, dict(known), column, mask).value
            if spills:
                self._store(value, column, mask)
            if mask is not None:
                value = builder.select(mask, value, self._vector([neutral] * self._lanes))
            return [combine(so_far[0], builder.fpext(value, totals) if is_sum else value)]

        (total,) = self._sweep(accumulate, [totals([neutral] * self._lanes)])
        if spills:
            self._spilled = place
        while (half := total.type.count // 2) > 0:
            halves = (ir.VectorType(I32, half)(list(range(start, start + half))) for start in (0, half))
            total = combine(*(builder.shuffle_vector(total, total, part) for part in halves))
        scalar = builder.extract_element(total, I32(0))
        return self._splat(builder.fptrunc(scalar, _FLOAT) if is_sum else scalar)

    def _sweep(
        self, body: Callable[[ir.Value, ir.Value, Sequence[ir.Value]], Sequence[ir.Value]], start: Sequence[ir.Value]
    ) -> Sequence[ir.Value]:
        """Run `body` along the row: on whole vectors, and then under a mask on the rest. It hands values on."""
        builder = self._builder
        whole = builder.and_(self._length, I64(-self._lanes))
        with self._loop(I64(0), whole, self._lanes, start) as (column, carried):
            carried[:] = body(column, None, carried)
        with self._loop(whole, self._length, self._lanes, carried) as (column, carried):
            carried[:] = body(column, self._first_lanes(builder.sub(self._length, whole)), carried)
        return carried

    @contextlib.contextmanager
    def _loop(
        self, start: ir.Value, stop: ir.Value, step: int, initial: Sequence[ir.Value]
    ) -> Iterator[tuple[ir.Value, list[ir.Value]]]:
        """Yield the index, and a list of values in which the body leaves the next ones. It ends with the last ones."""
        builder = self._builder
        before = builder.block
        head, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        index, *variables = phis = [builder.phi(value.type) for value in (start, *initial)]
        builder.cbranch(builder.icmp_signed("<", index, stop), body, after)
        builder.position_at_end(body)
        carried = list(variables)
        yield index, carried
        next_values = [builder.add(index, I64(step)), *carried]
        for phi, first, following in zip(phis, [start, *initial], next_values, strict=True):
            phi.add_incoming(first, before)
            phi.add_incoming(following, builder.block)
        builder.branch(head)
        builder.position_at_end(after)
        carried[:] = variables

    def _load(self, pointer: ir.Value, mask: ir.Value) -> Lanes:
        builder = self._builder
        pointer = builder.bitcast(pointer, self._vector.as_pointer())
        if mask is None:
            return Lanes(builder, builder.load(pointer, align=4))
        name = f"llvm.masked.load.v{self._lanes}f32.p0"
        return Lanes(builder, call_intrinsic(builder, name, self._vector, pointer, I32(4), mask, self._vector(None)))

    def _store(self, value: ir.Value, column: ir.Value, mask: ir.Value) -> None:
        builder = self._builder
        pointer = builder.bitcast(builder.gep(self._out, [column]), self._vector.as_pointer())
        if mask is None:
            builder.store(value, pointer, align=4)
        else:
            name = f"llvm.masked.store.v{self._lanes}f32.p0"
            call_intrinsic(builder, name, ir.VoidType(), value, pointer, I32(4), mask)

    def _read(self, pointer: ir.Value, index: int) -> ir.Value:
        return self._builder.load(self._builder.gep(pointer, [I64(index)]))

    def _splat(self, value: ir.Value) -> Lanes:
        return Lanes(self._builder, emit_splat(self._builder, value, self._lanes))

    def _minimum(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self._builder.select(self._builder.icmp_signed("<", a, b), a, b)
