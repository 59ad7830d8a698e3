"""Comparisons and logic. True is 1 and false 0."""

import math
from typing import Any

import numpy as np

from nnlib.graph import Tensor, ops
from nnlib.layers.conditions import RELATIONS
from translator.keras.bare.arguments import (
    apply_op,
    argument_error,
    as_boolean,
    rank_of,
    read_number,
)
from translator.keras.bare.arithmetic import binary
from translator.keras.bare.axes import expand_dims
from translator.keras.bare.casting import to_booleans
from translator.keras.bare.folding import Lower, are_constant, folds, is_order_known, is_small
from translator.keras.bare.free_sizes import to_lists, to_object_array
from translator.keras.bare.table import bare
from translator.keras.lowering.table import Call


def _read_bound(number: float) -> float:
    return number if math.isinf(number) else read_number("a constant", number)


def _make_comparison(relation: str, mirrored: str) -> Lower:
    """Return the lowering of `x relation y`. `mirrored` is the relation with its operands swapped."""

    @folds(RELATIONS[relation], is_order_known)
    def compare(call: Call, x: Any, y: Any) -> Tensor:
        if isinstance(y, int | float):
            return apply_op(call, ops.Compare(relation, _read_bound(y)), x)
        if isinstance(x, int | float):
            return apply_op(call, ops.Compare(mirrored, _read_bound(x)), y)
        return apply_op(call, ops.CompareTensors(relation), x, y)

    return compare


equal = _make_comparison("==", "==")
less = _make_comparison("<", ">")
less_equal = _make_comparison("<=", ">=")
greater_equal = _make_comparison(">=", "<=")

binary("equal", "math.equal __operators__.eq", "Equal", "Equal", y="x2 other")(equal)
binary("not_equal", "math.not_equal __operators__.ne", "NotEqual", "NotEqual", y="x2 other")(
    _make_comparison("!=", "!=")
)
binary("less", "math.less", "Less", "Less")(less)
binary("less_equal", "math.less_equal", "LessEqual", "LessEqual")(less_equal)
binary("greater", "math.greater", "Greater", "Greater")(_make_comparison(">", "<"))
binary("greater_equal", "math.greater_equal", "GreaterEqual", "GreaterEqual")(greater_equal)


@binary("logical_and", "math.logical_and", "LogicalAnd", "LogicalAnd")
@folds(np.logical_and)
def logical_and(call: Call, x: Any, y: Any) -> Any:
    return call.apply(ops.Minimum(), as_boolean(call, x), as_boolean(call, y))


@binary("logical_or", "math.logical_or", "LogicalOr", "LogicalOr")
@folds(np.logical_or)
def logical_or(call: Call, x: Any, y: Any) -> Any:
    return call.apply(ops.Maximum(), as_boolean(call, x), as_boolean(call, y))


@binary("logical_xor", "math.logical_xor", "", "LogicalXor")
@folds(np.logical_xor)
def logical_xor(call: Call, x: Any, y: Any) -> Any:
    return call.apply(ops.CompareTensors("!="), as_boolean(call, x), as_boolean(call, y))


@bare("logical_not", "math.logical_not", "LogicalNot", "LogicalNot")
@folds(np.logical_not)
def logical_not(call: Call, x: Any) -> Any:
    return apply_op(call, ops.Compare("=="), x)


@bare("is_nan", "math.is_nan", "IsNan", "Isnan")
def is_nan(call: Call, x: Any) -> Any:
    return logical_not(call, greater_equal(call, x, -math.inf))


@bare("is_inf", "math.is_inf", "IsInf", "Isinf")
def is_inf(call: Call, x: Any) -> Any:
    return equal(call, apply_op(call, ops.Absolute(), x), math.inf)


@binary("where", "where", "SelectV2", "Where")
def where(call: Call, condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None or y is None:
        raise argument_error("a branch", None, "given: the number of true cells is known only in a run")
    if are_constant(condition):
        condition = to_booleans(call, condition)
    if are_constant(condition, x, y):
        arrays = [to_object_array(operand) for operand in (condition, x, y)]
        if is_small(np.broadcast(*arrays).shape):
            return to_lists(np.where(*arrays))
    return apply_op(call, ops.Where(), condition, x, y)


@bare("where", "compat.v1.where", "Select")
def where_by_rows(call: Call, condition: Any, x: Any = None, y: Any = None) -> Any:
    """Lower TensorFlow 1's `where`, in which a vector of conditions meets the first axis, not the last."""
    if rank_of(condition) == 1:
        condition = expand_dims(call, condition, list(range(1, rank_of(x))))
    return where(call, condition, x, y)
