"""Comparisons and logic. True is 1 and false 0."""

from typing import Any

import numpy as np

from nnlib.common import DType
from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import apply_op, argument_error, as_boolean, as_tensor, is_number, read_number
from translator.keras.bare.arithmetic import binary
from translator.keras.bare.axes import expand_axes
from translator.keras.bare.table import Lower, bare
from translator.keras.lowering.table import Call


def _make_comparison(relation: str, mirrored: str) -> Lower:
    """Return the lowering of `x relation y`. `mirrored` is the relation with its operands swapped."""

    def compare(call: Call, x: Any, y: Any) -> Tensor:
        if is_number(y):
            return apply_op(call, ops.Compare(relation, read_number("a constant", y)), x)
        if is_number(x):
            return apply_op(call, ops.Compare(mirrored, read_number("a constant", x)), y)
        for bound in (x, y):
            if isinstance(bound, float):  # the difference of two infinities is NaN
                raise argument_error("a constant", bound, "finite")
        x, y = as_tensor(call, x), as_tensor(call, y)
        if x.dtype is y.dtype is DType.INTEGER and relation not in ("==", "!="):
            # The difference of large integers can wrap round, which changes its sign but never makes it zero.
            gap = call.apply(ops.Subtract(), call.apply(ops.Maximum(), x, y), x if relation in ("<", ">=") else y)
            return call.apply(ops.Compare("==" if "=" in relation else "!="), gap)
        return call.apply(ops.Compare(relation), call.apply(ops.Subtract(), x, y))

    return compare


binary("equal", "math.equal __operators__.eq", "Equal", "Equal", y="x2 other")(_make_comparison("==", "=="))
binary("not_equal", "math.not_equal __operators__.ne", "NotEqual", "NotEqual", y="x2 other")(
    _make_comparison("!=", "!=")
)
binary("less", "math.less", "Less", "Less")(_make_comparison("<", ">"))
binary("less_equal", "math.less_equal", "LessEqual", "LessEqual")(_make_comparison("<=", ">="))
binary("greater", "math.greater", "Greater", "Greater")(_make_comparison(">", "<"))
binary("greater_equal", "math.greater_equal", "GreaterEqual", "GreaterEqual")(_make_comparison(">=", "<="))


@binary("logical_and", "math.logical_and", "LogicalAnd", "LogicalAnd")
def logical_and(call: Call, x: Any, y: Any) -> Tensor:
    return call.apply(ops.Minimum(), as_boolean(call, x), as_boolean(call, y))


@binary("logical_or", "math.logical_or", "LogicalOr", "LogicalOr")
def logical_or(call: Call, x: Any, y: Any) -> Tensor:
    return call.apply(ops.Maximum(), as_boolean(call, x), as_boolean(call, y))


@binary("logical_xor", "math.logical_xor", "", "LogicalXor")
def logical_xor(call: Call, x: Any, y: Any) -> Tensor:
    return call.apply(ops.Compare("!="), call.apply(ops.Subtract(), as_boolean(call, x), as_boolean(call, y)))


@bare("logical_not", "math.logical_not", "LogicalNot", "LogicalNot")
def logical_not(call: Call, x: Any) -> Tensor:
    return apply_op(call, ops.Compare("=="), x)


@bare("is_finite", "math.is_finite", "IsFinite", "Isfinite")
def is_finite(call: Call, x: Any) -> Tensor:
    return call.apply(ops.Compare("<=", float(np.finfo("float32").max)), apply_op(call, ops.Absolute(), x))


@binary("where", "where", "SelectV2", "Where")
def where(call: Call, condition: Any, x: Any = None, y: Any = None) -> Tensor:
    if x is None or y is None:
        raise argument_error("a branch", None, "given: the number of true cells is known only in a run")
    return apply_op(call, ops.Where(), condition, x, y)


@bare("where", "compat.v1.where", "Select")
def where_by_rows(call: Call, condition: Any, x: Any = None, y: Any = None) -> Tensor:
    """Lower TensorFlow 1's `where`, in which a vector of conditions meets the first axis, not the last."""
    condition = as_tensor(call, condition)
    if condition.rank == 1 and x is not None:
        condition = expand_axes(call, condition, range(1, as_tensor(call, x).rank))
    return where(call, condition, x, y)
