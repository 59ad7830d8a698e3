"""Reads the constant numbers in a trace, which older versions of TensorFlow write as a little arithmetic."""

import math
import operator
from collections.abc import Callable

from translator.keras.traces.trace import Output, both_orders

ADDS = ("Add", "AddV2")

_ARITHMETIC: dict[str, Callable[..., float]] = {
    **dict.fromkeys(ADDS, operator.add),
    "Sub": operator.sub,
    "Mul": operator.mul,
    "RealDiv": lambda a, b: a / b if b else math.nan,
}


def scalar_of(x: Output, depth: int = 4) -> float | None:
    """Return its value, if it is one constant number."""
    node = x.node
    if node.op == "Cast" and str(node.attribute("DstT")).startswith("float") and node.inputs and depth:
        return scalar_of(node.inputs[0], depth - 1)
    if node.op in _ARITHMETIC and len(node.inputs) == 2 and depth:
        a, b = (scalar_of(operand, depth - 1) for operand in node.inputs)
        return None if a is None or b is None else _ARITHMETIC[node.op](a, b)
    return x.number


def split_scalar(x: Output, *kinds: str) -> tuple[Output, float] | None:
    """Return the tensor and the constant number of a commutative op."""
    for tensor, other in both_orders(x.made_by(*kinds)):
        if (number := scalar_of(other)) is not None:
            return tensor, number
    return None


def is_filled_with(x: Output, number: float) -> bool:
    """Whether every value of `x` is this number, whatever its shape."""
    x = x.below("Tile", "Reshape", "ExpandDims", "BroadcastTo")
    if x.node.op in ("ZerosLike", "OnesLike"):
        return number == (x.node.op == "OnesLike")
    if len(arguments := x.made_by("Fill")) == 2:
        return scalar_of(arguments[1]) == number
    value = x.node.attribute("value")
    return value is not None and value.is_filled_with(number)
