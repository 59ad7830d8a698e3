"""Tracing a formula: NumPy code that runs on stand-ins, and so leaves a list of instructions."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nnlib.common.dtypes import FLOAT32
from nnlib.reference.formulas import BoundFormula

CONDITIONS = frozenset({"less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "bitwise_and"})
REDUCTIONS = frozenset({"row_sum", "row_max"})
_ARITHMETIC = frozenset(
    {"add", "subtract", "multiply", "divide", "negative", "absolute", "maximum", "minimum", "sign", "sqrt"}
    | {"exp", "expm1", "log", "log1p", "tanh"}
)
_POWERS: dict[float, Callable[[Any], Any]] = {
    -2: lambda x: 1 / (x * x),
    -1: lambda x: 1 / x,
    0.5: np.sqrt,
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
}


class VectorInstruction(NamedTuple):
    operation: str
    operands: tuple[int, ...]
    """The places of earlier instructions. For "input" and "constant", the number of that."""


class TracedFormula(NamedTuple):
    instructions: tuple[VectorInstruction, ...]
    """The last gives the result. They hold no number, so that layers with other settings share one kernel."""
    constants: tuple[float, ...]

    @property
    def reduces_rows(self) -> bool:
        return any(instruction.operation in REDUCTIONS for instruction in self.instructions)


class _NoKernelError(Exception):
    """The formula uses a function that has no vector form."""


class _Recording:
    def __init__(self) -> None:
        self.places: dict[VectorInstruction, int] = {}
        self.constants: list[float] = []

    def add(self, operation: str, *operands: int) -> "Term":
        return Term(self, self.places.setdefault(VectorInstruction(operation, operands), len(self.places)), operation)

    def as_number(self, value: object) -> "Term":
        if isinstance(value, Term):
            return self.add("to_number", value.place) if value.is_condition else value
        if not isinstance(value, int | float):
            raise _NoKernelError
        self.constants.append(float(value))
        return self.add("constant", len(self.constants) - 1)


class Term(NDArrayOperatorsMixin):
    """A stand-in for an array of floats, or of truth values."""

    dtype = FLOAT32

    def __init__(self, recording: _Recording, place: int, operation: str) -> None:
        self._recording = recording
        self.place = place
        self.is_condition = operation in CONDITIONS

    def _apply(self, operation: str, *operands: object) -> "Term":
        return self._recording.add(operation, *(self._recording.as_number(value).place for value in operands))

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or options:
            raise _NoKernelError
        if name == "power" and isinstance(operands[1], int | float) and operands[1] in _POWERS:
            return _POWERS[operands[1]](self)
        if name == "bitwise_and":
            return self._recording.add(name, *(condition.place for condition in operands))
        if name not in _ARITHMETIC | CONDITIONS:
            raise _NoKernelError
        return self._apply(name, *operands)

    def __array_function__(self, function: Any, types: object, operands: Any, options: Any) -> Any:
        if function is np.where:
            condition, *choices = operands
            return self._recording.add("where", condition.place, *(self._recording.as_number(x).place for x in choices))
        if function is np.clip and not options:
            x, low, high = operands
            return np.maximum(x, low) if high is None else np.minimum(np.maximum(x, low), high)
        raise _NoKernelError

    def erf(self, x: "Term") -> "Term":
        return self._apply("erf", x)

    def erfc(self, x: "Term") -> "Term":
        return self._apply("erfc", x)

    def astype(self, dtype: object) -> "Term":
        return self._recording.as_number(self)

    def sum(self, axis: object, keepdims: bool, dtype: object = None) -> "Term":
        return self._reduce("row_sum", axis)

    def max(self, axis: object, keepdims: bool) -> "Term":
        return self._reduce("row_max", axis)

    def _reduce(self, operation: str, axis: object) -> "Term":
        if axis not in (-1, (-1,)):
            raise _NoKernelError
        return self._apply(operation, self)


@functools.lru_cache(512)
def trace_formula(formula: BoundFormula, inputs: int) -> TracedFormula | None:
    """Return the formula's instructions, or None if it has no kernel."""
    recording = _Recording()
    try:
        result = formula.apply(*(recording.add("input", number) for number in range(inputs)))
    except _NoKernelError:
        return None
    last = recording.as_number(result).place
    return TracedFormula(tuple(recording.places)[: last + 1], tuple(recording.constants))
