"""Arithmetic on two operands, which broadcast. Constants and sizes are folded."""

import functools
import math
import operator
from typing import Any

import numpy as np

from nnlib.common import DType
from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import (
    apply_op,
    argument_error,
    as_list,
    as_tensor,
    is_number,
    read_number,
)
from translator.keras.bare.casting import pass_through
from translator.keras.bare.folding import always, are_constant, folds, is_order_known
from translator.keras.bare.free_sizes import FreeSize, exact_ratio
from translator.keras.bare.table import bare
from translator.keras.lowering.table import Call

FLOAT32_MAX = float(np.finfo("float32").max)

binary = functools.partial(bare, x="x1", y="x2")
_is_winner_known = functools.partial(is_order_known, largest_bound=1)


def _has_no_threshold(dividend: Any, divisor: Any) -> bool:
    """Whether the trials show what a division with remainder gives. They would take 100 // length for 0."""
    if isinstance(divisor, FreeSize):
        return exact_ratio(dividend, divisor) is not None
    return bool(abs(divisor) <= max(map(abs, dividend.trials)))


def rescale(call: Call, x: Any, scale: float = 1, shift: float = 0) -> Tensor:
    """Build `scale * x + shift`. Integers and booleans give integers only if both numbers are written as such."""
    x = as_tensor(call, x)
    if x.dtype is DType.INTEGER and float in (type(scale), type(shift)):  # even if it is a whole number
        x = call.as_floats(x)
    elif x.dtype is DType.BOOLEAN and type(scale) is type(shift) is int:
        x = call.as_integers(x)
    return apply_op(call, ops.Rescale(read_number("a constant", scale), read_number("a constant", shift)), x)


@binary("add", "__operators__.add math.add", "Add AddV2", "Add")
@folds(operator.add, always)
def add(call: Call, x: Any, y: Any) -> Any:
    if is_number(x):
        x, y = y, x
    return rescale(call, x, shift=y) if is_number(y) else apply_op(call, ops.Add(), x, y)


@bare("add", "nn.bias_add", "BiasAdd")
def bias_add(call: Call, x: Any, bias: Any, data_format: str = "NHWC") -> Any:
    return apply_op(call, ops.Shift(1), x, bias) if data_format.startswith("NC") else add(call, x, bias)


@bare("add", "math.add_n", "AddN")
def add_all(call: Call, *arguments: Any) -> Any:
    """A function gets its terms in one list, and a graph op one by one."""
    first, *rest = as_list(arguments[0]) if len(arguments) == 1 else arguments
    if are_constant(first, rest):
        return functools.reduce(functools.partial(add, call), rest, first)
    return apply_op(call, ops.Add(), first, *rest) if rest else pass_through(call, first)


@binary("subtract", "math.subtract", "Sub", "Subtract")
@folds(operator.sub, always)
def subtract(call: Call, x: Any, y: Any) -> Any:
    if is_number(y):
        return add(call, x, -y)
    return rescale(call, y, -1, x) if is_number(x) else apply_op(call, ops.Subtract(), x, y)


@binary("multiply", "math.multiply", "Mul", "Multiply")
@folds(operator.mul, always)
def multiply(call: Call, x: Any, y: Any) -> Any:
    if is_number(x):
        x, y = y, x
    return rescale(call, x, y) if is_number(y) else apply_op(call, ops.Multiply(), x, y)


@bare("negative", "math.negative", "Neg", "Negative")
def negative(call: Call, x: Any) -> Any:
    return multiply(call, x, -1)


@binary("divide", "math.truediv math.divide", "", "Divide TrueDivide")
@folds(operator.truediv, always)
def divide(call: Call, x: Any, y: Any) -> Any:
    x = as_tensor(call, x)
    # A product with the inverse can fall just short of a whole number, which shows once it is rounded down.
    if is_number(y) and y and x.dtype is not DType.INTEGER and x.batched and x.rank:
        return rescale(call, x, 1 / read_number("a constant", y))
    return apply_op(call, ops.Divide(), x, y)


@bare("divide", "realdiv", "RealDiv")
def divide_in_own_type(call: Call, x: Any, y: Any) -> Any:
    if any(isinstance(operand, Tensor) and operand.dtype is DType.INTEGER for operand in (x, y)):
        raise argument_error("the type", "an integer", "a float")
    return divide(call, x, y)


@binary("divide_no_nan", "math.divide_no_nan", "DivNoNan", "DivideNoNan")
def divide_no_nan(call: Call, x: Any, y: Any) -> Tensor:
    y = as_tensor(call, y)
    # Dividing by zero first would leave NaN in the gradient.
    return apply_op(call, ops.Where(), y, divide(call, x, apply_op(call, ops.Where(), y, y, 1)), 0)


@bare("multiply_no_nan", "math.multiply_no_nan", "MulNoNan")
def multiply_no_nan(call: Call, x: Any, y: Any) -> Any:
    """Lower a product that is 0 wherever `y` is. A finite `x` stays in it, for the gradient of `y`."""
    x, y = as_tensor(call, x), as_tensor(call, y)
    finite = apply_op(call, ops.Where(), is_finite(call, x), x, 0)
    return multiply(call, call.apply(ops.Where(), y, x, finite), y)


@bare("is_finite", "math.is_finite", "IsFinite", "Isfinite")
def is_finite(call: Call, x: Any) -> Tensor:
    return call.apply(ops.Compare("<=", FLOAT32_MAX), apply_op(call, ops.Absolute(), x))


@binary("floor_divide", "math.floordiv compat.v1.floor_div", "FloorDiv", "FloorDivide")
@folds(operator.floordiv, _has_no_threshold)
def floor_divide(call: Call, x: Any, y: Any) -> Any:
    return apply_op(call, ops.FloorDivide(), x, y)


@binary("mod", "math.floormod math.mod", "FloorMod", "Mod")
@folds(operator.mod, _has_no_threshold)
def mod(call: Call, x: Any, y: Any) -> Any:
    return apply_op(call, ops.Mod(), x, y)


def _power_of_numbers(x: Any, y: Any) -> Any:
    """Raise as the source does, where Python would give a complex number or divide by zero."""
    return x**y if isinstance(y, int) and y >= 0 else np.float32(x) ** np.float32(y)


@binary("power", "math.pow", "Pow", "Power")
@folds(_power_of_numbers, lambda base, exponent: not isinstance(exponent, FreeSize))
def power(call: Call, x: Any, y: Any) -> Any:
    if is_number(y):
        base = as_tensor(call, x) if isinstance(y, int) else call.as_floats(as_tensor(call, x))
        return call.apply(ops.Power(read_number("the exponent", y)), base)
    base, exponent = as_tensor(call, x), as_tensor(call, y)
    if DType.FLOAT not in (base.dtype, exponent.dtype):
        raise argument_error("the exponent", y, "one number, since both operands are integers")
    return call.apply(ops.RaiseTo(), base, exponent)


@bare("square", "math.square", "Square", "Square")
def square(call: Call, x: Any) -> Any:
    return power(call, x, 2)


@bare("sqrt", "math.sqrt", "Sqrt", "Sqrt")
def sqrt(call: Call, x: Any) -> Any:
    return power(call, x, 0.5)


@bare("rsqrt", "math.rsqrt", "Rsqrt", "Rsqrt")
def rsqrt(call: Call, x: Any) -> Any:
    return power(call, x, -0.5)


@bare("reciprocal", "math.reciprocal", "Reciprocal Inv", "Reciprocal")
def reciprocal(call: Call, x: Any) -> Any:
    return power(call, x, -1.0)


@bare("squared_difference", "math.squared_difference", "SquaredDifference")
def squared_difference(call: Call, x: Any, y: Any) -> Any:
    return square(call, subtract(call, x, y))


@binary("maximum", "math.maximum", "Maximum", "Maximum")
@folds(max, _is_winner_known)
def maximum(call: Call, x: Any, y: Any) -> Any:
    return apply_op(call, ops.Maximum(), x, y)


@binary("minimum", "math.minimum", "Minimum", "Minimum")
@folds(min, _is_winner_known)
def minimum(call: Call, x: Any, y: Any) -> Any:
    return apply_op(call, ops.Minimum(), x, y)


@bare("clip", "clip_by_value", "ClipByValue", "Clip", low="clip_value_min x_min", high="clip_value_max x_max")
def clip(call: Call, x: Any, low: Any = -math.inf, high: Any = math.inf) -> Any:
    if is_number(low) and is_number(high) and low <= high and not are_constant(x):
        return apply_op(call, ops.Clip(read_number("a bound", low), read_number("a bound", high)), x)
    x = x if high == math.inf else minimum(call, x, high)
    return x if low == -math.inf else maximum(call, x, low)
