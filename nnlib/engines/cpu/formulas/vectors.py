"""A register of float32 values in LLVM, with Python's operators."""

from typing import Self, TypeAlias

from llvmlite import ir

from nnlib.engines.cpu.vector_ir import I32, call_intrinsic

Operand: TypeAlias = "Lanes | float"


class Lanes:
    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder = builder
        self.value = value

    def like(self, other: Operand) -> "Lanes":
        """Return a number in each lane."""
        if isinstance(other, Lanes):
            return other
        return self._wrap(self.value.type([float(other)] * self.value.type.count))

    def _wrap(self, value: ir.Value) -> Self:
        return type(self)(self.builder, value)

    def _call(self, name: str, *others: Operand) -> Self:
        kind = self.value.type
        arguments = [self.value, *(self.like(other).value for other in others)]
        return self._wrap(call_intrinsic(self.builder, f"llvm.{name}.v{kind.count}f32", kind, *arguments))

    def __add__(self, other: Operand) -> Self:
        return self._wrap(self.builder.fadd(self.value, self.like(other).value))

    def __sub__(self, other: Operand) -> Self:
        return self._wrap(self.builder.fsub(self.value, self.like(other).value))

    def __mul__(self, other: Operand) -> Self:
        return self._wrap(self.builder.fmul(self.value, self.like(other).value))

    def __truediv__(self, other: Operand) -> Self:
        return self._wrap(self.builder.fdiv(self.value, self.like(other).value))

    def __neg__(self) -> Self:
        return self._wrap(self.builder.fneg(self.value))

    def __abs__(self) -> Self:
        return self._call("fabs")

    def sqrt(self) -> Self:
        return self._call("sqrt")

    def multiply_add(self, factor: Operand, addend: Operand) -> Self:
        return self._call("fmuladd", factor, addend)

    def with_sign_of(self, other: "Lanes") -> Self:
        return self._call("copysign", other)

    def compare(self, relation: str, other: Operand) -> Self:
        """Return a truth value for each lane. As in NumPy, only "!=" holds for NaN."""
        compare = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        return self._wrap(compare(relation, self.value, self.like(other).value))

    def unless(self, condition: "Lanes", other: Operand) -> Self:
        """Return `other` in the lanes where the condition holds."""
        return self._wrap(self.builder.select(condition.value, self.like(other).value, self.value))

    def clamp(self, low: float, high: float) -> Self:
        """NaN stays NaN."""
        raised = self.unless(self.compare("<", low), low)
        return raised.unless(raised.compare(">", high), high)

    def to_bits(self) -> ir.Value:
        return self.builder.bitcast(self.value, ir.VectorType(I32, self.value.type.count))

    def from_bits(self, bits: ir.Value) -> Self:
        return self._wrap(self.builder.bitcast(bits, self.value.type))
