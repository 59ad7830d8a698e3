"""Functions of several tensors, and reductions."""

import functools
import math
import operator

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nnlib.graph import ops
from translator.onnx.table import SPELLINGS, spells
from translator.onnx.wires import DOUBLE, FLOAT, INTEGER, Wire

SPELLINGS.update(
    {
        ops.Divide: lambda op, a, b: a / b,
        ops.Maximum: lambda op, first, *others: first.op("Max", *others),
        ops.Minimum: lambda op, first, *others: first.op("Min", *others),
        ops.Multiply: lambda op, *xs: functools.reduce(operator.mul, xs),
        ops.RaiseTo: lambda op, a, b: a.op("Pow", b),
        ops.Subtract: lambda op, a, b: a - b,
        ops.Where: lambda op, condition, a, b: condition.is_true().where(a, b),
    }
)


def align(operand: Wire, x: Wire, axis: int) -> Wire:
    """Return `operand` so that its axes meet those of `x` from `axis` on."""
    trailing = x.rank - axis % x.rank - operand.rank
    return operand.unsqueeze(*range(operand.rank, operand.rank + trailing))


@spells(ops.Add)
def _spell_add(op: ops.Add, *xs: Wire) -> Wire:
    weights = op.weights or [1] * len(xs)
    return functools.reduce(operator.add, (x if w == 1 else x * w for x, w in zip(xs, weights, strict=True)))


@spells(ops.Scale)
def _spell_scale(op: ops.Scale, x: Wire, factor: Wire, bias: Wire | None) -> Wire:
    y = x * align(factor, x, op.axis)
    return y + align(bias, x, op.axis) if bias else y


@spells(ops.Shift)
def _spell_shift(op: ops.Shift, x: Wire, bias: Wire) -> Wire:
    return x + align(bias, x, op.axis)


@spells(ops.Prelu)
def _spell_prelu(op: ops.Prelu, x: Wire, slope: Wire) -> Wire:
    return x.op("PRelu", align(slope, x, 1))


@spells(ops.Mod)
def _spell_mod(op: object, a: Wire, b: Wire) -> Wire:
    if a.dtype == INTEGER:
        return a.op("Mod", b)
    remainder = a.op("Mod", b, fmod=1)  # which has the sign of a
    has_wrong_sign = remainder.is_true() & ((remainder < 0) ^ (b < 0))
    return has_wrong_sign.where(remainder + b, remainder)


@spells(ops.FloorDivide)
def _spell_floor_divide(op: ops.FloorDivide, a: Wire, b: Wire) -> Wire:
    return (a - _spell_mod(op, a, b)) / b if a.dtype == INTEGER else (a / b).op("Floor")


@spells(ops.Atan2)
def _spell_atan2(op: ops.Atan2, a: Wire, b: Wire) -> Wire:
    def has_minus_sign(x: Wire) -> Wire:
        return (x < 0) | (x.like(1) / x < 0)  # the second for -0

    angle = a.equals(0).where(a, (a / b).op("Atan"))
    half_turn = has_minus_sign(a).where(a.like(-math.pi), math.pi)
    return has_minus_sign(b).where(angle + half_turn, angle)


def is_not_later(scores: Wire) -> Wire:
    """Return for the last two axes whether a key comes no later than a query."""
    return scores.size(-2).arange().unsqueeze(1) >= scores.size(-1).arange()


@spells(ops.Causal)
def _spell_causal(op: ops.Causal, x: Wire) -> Wire:
    return is_not_later(x).where(x, op.fill)


@spells(ops.Reduce)
def _spell_reduce(op: ops.Reduce, x: Wire) -> Wire:
    kind = op.kind.capitalize()
    axes = normalize_axis_tuple(op.axis, x.rank)
    if x.dtype == INTEGER and op.can_overflow:  # ONNX Runtime accumulates in doubles
        x = x.provided_exact(x.cast(DOUBLE).op("Abs").reduce(kind, axes, op.keepdims))
    return x.reduce(kind, axes, op.keepdims)


@spells(ops.Cumsum)
def _spell_cumsum(op: ops.Cumsum, x: Wire) -> Wire:
    return x.op("CumSum", x.integers(op.axis), exclusive=int(op.exclusive), reverse=int(op.reverse))


def find_largest(x: Wire, count: Wire, axis: int) -> tuple[Wire, Wire]:
    """Return the values and their positions. Of equal ones, the first comes first."""
    values, positions = x.owner.add("TopK", [x, count], 2, axis=axis)
    return Wire(x.owner, values, x.dtype), Wire(x.owner, positions, INTEGER)


@spells(ops.TopK)
def _spell_top_k(op: ops.TopK, x: Wire) -> Wire:
    if op.k == 1:
        positions = x.op("ArgMax", axis=op.axis, select_last_index=int(op.last_wins))
    elif op.last_wins:
        positions = x.size(op.axis) - 1 - find_largest(x.slice(op.axis, step=-1), x.integers([op.k]), op.axis)[1]
    else:
        positions = find_largest(x, x.integers([op.k]), op.axis)[1]
    return positions if op.integers else positions.cast(FLOAT)


@spells(ops.OneHot)
def _spell_one_hot(op: ops.OneHot, indices: Wire) -> Wire:
    """ONNX's own would count a negative index from the end."""
    return indices.unsqueeze(-1).equals(np.arange(op.depth)).cast(FLOAT)
