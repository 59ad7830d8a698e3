"""Functions of one tensor, and comparisons."""

import math
from typing import Any

import numpy as np

from nnlib.graph import Op, ops
from translator.onnx.table import SPELLINGS, spells
from translator.onnx.wires import DOUBLE, FLOAT, INTEGER, Wire

_SAME_NAME = (
    ops.Acos, ops.Asin, ops.Atan, ops.Cos, ops.Cosh, ops.Erf, ops.Exp, ops.Log, ops.Selu, ops.Sigmoid, ops.Sin,
    ops.Sinh, ops.Softplus, ops.Softsign, ops.Tan, ops.Tanh,
)  # fmt: skip
_RELATIONS = {"==": "Equal", "!=": "Equal", "<": "Less", "<=": "LessOrEqual", ">": "Greater", ">=": "GreaterOrEqual"}
_ROUNDINGS = {"down": "Floor", "up": "Ceil", "even": "Round", "sign": "Sign"}


@spells(*_SAME_NAME)
def _apply_namesake(op: Op, x: Wire) -> Wire:
    return x.op(type(op).__name__)


SPELLINGS.update(
    {
        ops.Absolute: lambda op, x: x.op("Abs"),
        ops.Elu: lambda op, x: x.op("Elu", alpha=float(op.alpha)),
        ops.Gelu: lambda op, x: x * ((x / math.sqrt(2)).op("Erf") + 1) * 0.5,  # in the order that runtimes fuse
        ops.HardSigmoid: lambda op, x: x.op("HardSigmoid", alpha=float(op.slope), beta=0.5),
        ops.HardSilu: lambda op, x: x.op("HardSwish"),
        ops.LogSigmoid: lambda op, x: -(-x).op("Softplus"),
        ops.Mish: lambda op, x: x * x.op("Softplus").op("Tanh"),
        ops.Silu: lambda op, x: x * x.op("Sigmoid"),
        ops.SparsePlus: lambda op, x: (x >= 1).where(x, x.op("HardSigmoid", alpha=0.5, beta=0.5).op("Pow", 2)),
        ops.Squareplus: lambda op, x: (x + (x * x + 4).op("Sqrt")) / 2,
        ops.ToFloat: lambda op, x: x.cast(FLOAT),
        ops.ToInteger: lambda op, x: x.cast(INTEGER),
    }
)


def check_range(x: Wire, dtype: str) -> Wire:
    limits = np.iinfo(dtype)
    return x.provided((x >= limits.min) & (x <= min(limits.max, np.iinfo(INTEGER).max)), f"it overflows {dtype}")


@spells(ops.CheckRange)
def _spell_check_range(op: ops.CheckRange, x: Wire) -> Wire:
    return check_range(x, op.dtype)


def round_half_away(x: Wire) -> Wire:
    """Round as C does, to doubles. ONNX's Round takes a half to the even number."""
    exact = x.cast(DOUBLE)
    return (exact.op("Abs") + 0.5).op("Floor") * exact.op("Sign")


def truncate(x: Wire) -> Wire:
    return (x < 0).where(x.op("Ceil"), x.op("Floor"))


def _clip(x: Wire, low: float, high: float) -> Wire:
    """A bound that is left out would be the largest finite number, and so clip an infinity."""
    if math.isinf(low):
        return x if math.isinf(high) else x.op("Min", high)
    return x.op("Max", low) if math.isinf(high) else x.op("Clip", low, high)


@spells(ops.Clip)
def _spell_clip(op: ops.Clip, x: Wire) -> Wire:
    return _clip(x, op.low, op.high)


@spells(ops.Relu)
def _spell_relu(op: ops.Relu, x: Wire) -> Wire:
    ceiling = math.inf if op.ceiling is None else op.ceiling
    if not op.threshold and x.dtype == FLOAT:
        if op.slope:
            return _clip(x.op("LeakyRelu", alpha=float(op.slope)), -math.inf, ceiling)
        return x.op("Relu") if op.ceiling is None else _clip(x, 0, ceiling)
    y = (x > op.threshold).where(x, 0)
    if op.ceiling is not None:
        y = _clip(y, 0, ceiling)
    return y + (x - op.threshold).op("Min", 0) * op.slope if op.slope else y


@spells(ops.Shrink)
def _spell_shrink(op: ops.Shrink, x: Wire) -> Wire:
    return x.op("Shrink", lambd=float(op.threshold), bias=float(op.threshold if op.soft else 0))


@spells(ops.Rescale)
def _spell_rescale(op: Any, x: Wire) -> Wire:
    scaled = x if op.scale == 1 else x * op.scale
    return scaled + op.shift if op.shift else scaled


@spells(ops.Power)
def _spell_power(op: ops.Power, x: Wire) -> Wire:
    base = _spell_rescale(op, x)
    if op.exponent == 0.5:
        return base.op("Sqrt")
    if x.dtype == FLOAT:
        return base * base if op.exponent == 2 else base.op("Pow", op.exponent)
    # Runtimes raise integers in floating point, which rounds.
    result = base * 0 + 1
    for bit in f"{int(op.exponent):b}":
        result = result * result * base if bit == "1" else result * result
    return result


@spells(ops.Compare)
def _spell_compare(op: ops.Compare, x: Wire) -> Wire:
    if x.dtype == INTEGER and not (abs(op.value) < 2**63 and op.value == int(op.value)):
        x = x.cast(DOUBLE)
    return _compare(x, op.relation, op.value)


@spells(ops.CompareTensors)
def _spell_compare_tensors(op: ops.CompareTensors, a: Wire, b: Wire) -> Wire:
    return _compare(a, op.relation, b)


def _compare(a: Wire, relation: str, b: Wire | float) -> Wire:
    holds = a.op(_RELATIONS[relation], b)
    return (~holds if relation == "!=" else holds).cast(FLOAT)


@spells(ops.Rounded)
def _spell_rounded(op: ops.Rounded, x: Wire) -> Wire:
    if x.dtype == INTEGER and op.way != "sign":
        return x
    if op.way == "inward":
        return truncate(x)
    return x.op(_ROUNDINGS[op.way])
