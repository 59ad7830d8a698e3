"""Element-wise kernels: a sum of two arrays, followed by an activation of the ReLU family."""

import math
from typing import NamedTuple

from nnlib.common.arrays import Array, namespace
from nnlib.common.dispatch import tunable
from nnlib.reference.formulas import BoundFormula, evaluate


class ReluParams(NamedTuple):
    """An activation of the ReLU family, clip(y, low, high) + slope * min(y, 0), which many kernels apply last."""

    low: float = -math.inf
    high: float = math.inf
    slope: float = 0.0


NO_RELU = ReluParams()
PLAIN_RELU = ReluParams(low=0)
Activation = ReluParams | BoundFormula
"""What a product applies to its result."""


def apply_epilogue(y: Array, addend: Array | None, activation: Activation) -> Array:
    """Add `addend` to a kernel's result, and apply `activation`."""
    y = y if addend is None else y + addend
    if isinstance(activation, BoundFormula):
        return evaluate(y, activation)
    if activation == NO_RELU:
        return y
    xp = namespace(y)
    clipped = xp.clip(y, activation.low, None if activation.high == math.inf else activation.high)
    return clipped + activation.slope * xp.minimum(y, 0) if activation.slope else clipped


@tunable
def add_relu(x: Array, addend: Array | None, activation: ReluParams) -> Array:
    """Return activation(x + addend)."""
    return apply_epilogue(x, addend, activation)


@tunable
def relu_backward(dy: Array, x: Array, ceiling: float | None, slope: float) -> Array:
    """Return dx for an activation whose `low` is 0."""
    xp = namespace(x)
    dpositive = dy if ceiling is None else xp.where(x < ceiling, dy, 0)
    dnegative = slope * dy if slope else 0
    return xp.where(x > 0, dpositive, dnegative)
