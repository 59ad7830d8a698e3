"""Vectors of float32 for kernels, and the LLVM that stands behind them."""

import operator
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from nnlib.engines.cpu import target
from nnlib.engines.cpu.kernels.language import DOUBLES, FLOAT, FLOATS, INT, primitive
from nnlib.engines.cpu.vector_ir import I32, I64, call_intrinsic, emit_splat

TARGET = target.current()
LANES, WIDTH = TARGET.lanes, TARGET.width

Vector: TypeAlias = Any
REGISTER, _PAIR = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.FloatType(), WIDTH)
_DOUBLES_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


VECTOR, SUMS = _VectorType("vector"), _VectorType("vector of float64")
register_model(_VectorType)(
    lambda owner, kind: models.PrimitiveModel(owner, kind, _DOUBLES_VECTOR if kind == SUMS else _PAIR)
)


def _lane_mask(builder: ir.IRBuilder, count: ir.Value, lanes: int) -> ir.Value:
    count = call_intrinsic(builder, "llvm.smin.i64", I64, count, I64(lanes))
    count = call_intrinsic(builder, "llvm.smax.i64", I64, count, I64(0))
    if TARGET.name == "avx512":
        bits = builder.trunc(builder.sub(builder.shl(I64(1), count), I64(1)), ir.IntType(lanes))
        return builder.bitcast(bits, ir.VectorType(ir.IntType(1), lanes))
    numbers = ir.VectorType(I32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, emit_splat(builder, builder.trunc(count, I32), lanes))


def _whole_or_masked(builder: ir.IRBuilder, count: ir.Value, kind: ir.VectorType, whole: Any, masked: Any) -> ir.Value:
    """Emit a plain access if all lanes are used, and a masked one otherwise. AVX-512 always masks, which is free."""
    if TARGET.name == "avx512":
        return masked(_lane_mask(builder, count, kind.count))
    with builder.if_else(builder.icmp_signed(">=", count, I64(kind.count)), likely=True) as (full, partial):
        with full:
            first = whole(), builder.block
        with partial:
            second = masked(_lane_mask(builder, count, kind.count)), builder.block
    if first[0].type != kind:
        return None
    result = builder.phi(kind)
    for value, block in first, second:
        result.add_incoming(value, block)
    return result


def emit_load(
    builder: ir.IRBuilder, pointer: ir.Value, count: ir.Value | None = None, kind: Any = REGISTER
) -> ir.Value:
    """Load the first `count` lanes, and zero the others."""
    pointer = builder.bitcast(pointer, kind.as_pointer())
    name = f"llvm.masked.load.v{kind.count}f32.p0"

    def whole() -> ir.Value:
        return builder.load(pointer, align=4)

    def masked(mask: ir.Value) -> ir.Value:
        return call_intrinsic(builder, name, kind, pointer, I32(4), mask, kind(None))

    return whole() if count is None else _whole_or_masked(builder, count, kind, whole, masked)


def emit_store(builder: ir.IRBuilder, pointer: ir.Value, value: ir.Value, count: ir.Value | None = None) -> None:
    pointer = builder.bitcast(pointer, value.type.as_pointer())
    name = f"llvm.masked.store.v{value.type.count}f32.p0"

    def whole() -> ir.Value:
        return builder.store(value, pointer, align=4)

    def masked(mask: ir.Value) -> ir.Value:
        return call_intrinsic(builder, name, ir.VoidType(), value, pointer, I32(4), mask)

    if count is None:
        whole()
    else:
        _whole_or_masked(builder, count, value.type, whole, masked)


@primitive(VECTOR(FLOATS, INT))
def load(builder: ir.IRBuilder, pointer: ir.Value, count: ir.Value) -> ir.Value:
    """Load `count` values, or WIDTH if that is fewer."""
    return emit_load(builder, pointer, count, _PAIR)


@primitive(types.void(FLOATS, VECTOR, INT))
def store(builder: ir.IRBuilder, pointer: ir.Value, value: ir.Value, count: ir.Value) -> None:
    emit_store(builder, pointer, value, count)


@primitive(VECTOR(FLOAT))
def splat(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return emit_splat(builder, value, WIDTH)


for _name, _operators in {
    "fadd": (operator.add, operator.iadd),
    "fsub": (operator.sub, operator.isub),
    "fmul": (operator.mul, operator.imul),
    "fdiv": (operator.truediv, operator.itruediv),
}.items():
    primitive(VECTOR(VECTOR, VECTOR), SUMS(SUMS, SUMS), operators=_operators)(getattr(ir.IRBuilder, _name))


@primitive(VECTOR(VECTOR, VECTOR, VECTOR), SUMS(SUMS, SUMS, SUMS))
def multiply_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    return call_intrinsic(builder, f"llvm.fmuladd.v{a.type.count}{a.type.element.intrinsic_name}", a.type, a, b, c)


@primitive(SUMS(VECTOR))
def to_float64(builder: ir.IRBuilder, a: ir.Value) -> ir.Value:
    return builder.fpext(a, _DOUBLES_VECTOR)


@primitive(VECTOR(SUMS))
def to_float32(builder: ir.IRBuilder, sums: ir.Value) -> ir.Value:
    return builder.fptrunc(sums, _PAIR)


@primitive(SUMS(DOUBLES))
def load_sums(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    """Load WIDTH values."""
    return builder.load(builder.bitcast(pointer, _DOUBLES_VECTOR.as_pointer()), align=4)


@primitive(types.void(DOUBLES, SUMS))
def store_sums(builder: ir.IRBuilder, pointer: ir.Value, sums: ir.Value) -> None:
    builder.store(sums, builder.bitcast(pointer, _DOUBLES_VECTOR.as_pointer()), align=4)


@primitive(VECTOR(VECTOR))
def sqrt(builder: ir.IRBuilder, a: ir.Value) -> ir.Value:
    return call_intrinsic(builder, f"llvm.sqrt.v{WIDTH}f32", a.type, a)


@primitive(VECTOR(VECTOR))
def power_of_two(builder: ir.IRBuilder, exponent: ir.Value) -> ir.Value:
    """Return 2 ** exponent, for whole numbers from -126 to 127. 128 gives infinity, and NaN some number."""
    integers = ir.VectorType(I32, WIDTH)
    # Adding 2 ** 23 leaves the biased exponent in the lowest bits.
    biased = builder.bitcast(builder.fadd(exponent, _PAIR([2.0**23 + 127] * WIDTH)), integers)
    return builder.bitcast(builder.shl(biased, integers([23] * WIDTH)), _PAIR)


@primitive(VECTOR(VECTOR, VECTOR, VECTOR, VECTOR))
def if_less(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, yes: ir.Value, no: ir.Value) -> ir.Value:
    """Select `yes` where a < b, and `no` elsewhere and for NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), yes, no)


@primitive(VECTOR(VECTOR, VECTOR, VECTOR, VECTOR))
def if_equal(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, yes: ir.Value, no: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("==", a, b), yes, no)


@primitive(VECTOR(VECTOR, VECTOR))
def maximum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Return the larger of each pair, or NaN if either is."""
    return if_equal(builder, b, b, if_less(builder, a, b, b, a), b)


@primitive(FLOAT(VECTOR), types.float64(SUMS))
def lane_sum(builder: ir.IRBuilder, a: ir.Value) -> ir.Value:
    while (half := a.type.count // 2) > 0:
        parts = (ir.VectorType(I32, half)(list(range(start, start + half))) for start in (0, half))
        a = builder.fadd(*(builder.shuffle_vector(a, a, part) for part in parts))
    return builder.extract_element(a, I32(0))


def emit_clamp(builder: ir.IRBuilder, y: ir.Value, low: ir.Value, high: ir.Value) -> ir.Value:
    """Clamp `y` between `low` and `high`, keeping NaN."""
    low, high = emit_splat(builder, low, y.type.count), emit_splat(builder, high, y.type.count)
    y = if_less(builder, y, low, low, y)
    return if_less(builder, high, y, high, y)


@primitive(VECTOR(VECTOR, FLOAT, FLOAT))
def clamp(builder: ir.IRBuilder, y: ir.Value, low: ir.Value, high: ir.Value) -> ir.Value:
    return emit_clamp(builder, y, low, high)


def emit_leaky_relu(builder: ir.IRBuilder, y: ir.Value, low: ir.Value, high: ir.Value, slope: ir.Value) -> ir.Value:
    below = if_less(builder, y, y.type(None), y, y.type(None))
    clamped = emit_clamp(builder, y, low, high)
    return builder.fadd(clamped, builder.fmul(emit_splat(builder, slope, y.type.count), below))


@primitive(VECTOR(VECTOR, FLOAT, FLOAT, FLOAT))
def apply_relu(builder: ir.IRBuilder, y: ir.Value, low: ir.Value, high: ir.Value, slope: ir.Value) -> ir.Value:
    """Apply the activation that `nnlib.reference.pointwise.ReluParams` describes."""
    plain, start = emit_clamp(builder, y, low, high), builder.block
    with builder.if_then(builder.fcmp_unordered("!=", slope, slope.type(0)), likely=False):
        leaky, end = emit_leaky_relu(builder, y, low, high, slope), builder.block
    result = builder.phi(y.type)
    result.add_incoming(plain, start)
    result.add_incoming(leaky, end)
    return result
