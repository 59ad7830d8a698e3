"""The ReLU family and sums of arrays, value by value."""

import math
from typing import NamedTuple

from nnlib.common.arrays import Array, namespace
from nnlib.common.dispatch import tunable


class Rectifier(NamedTuple):
    """Stands for clip(y, low, high) + slope * min(y, 0): the last step of many kernels."""

    low: float = -math.inf
    high: float = math.inf
    slope: float = 0.0


UNCHANGED = Rectifier()


def finished(y: Array, addend: Array | None, rectifier: Rectifier) -> Array:
    y = y if addend is None else y + addend
    if rectifier == UNCHANGED:
        return y
    xp = namespace(y)
    clipped = xp.clip(y, rectifier.low, None if rectifier.high == math.inf else rectifier.high)
    return clipped + rectifier.slope * xp.minimum(y, 0) if rectifier.slope else clipped


@tunable
def rectified(x: Array, addend: Array | None, rectifier: Rectifier) -> Array:
    return finished(x, addend, rectifier)


@tunable
def rectified_backward(dy: Array, x: Array, ceiling: float | None, slope: float) -> Array:
    """For a rectifier whose `low` is 0."""
    xp = namespace(x)
    return xp.where(x > 0, dy if ceiling is None else xp.where(x < ceiling, dy, 0), slope * dy if slope else 0)
