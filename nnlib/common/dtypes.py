"""The types of tensors, and the arrays that hold them."""

import functools
from enum import StrEnum
from typing import Any

import numpy as np

FLOAT32, INT64 = np.dtype("float32"), np.dtype("int64")
STRINGS = np.dtype(object)
"""Text is held as Python strings, in a NumPy array that stays on the host."""
EXACT_IN_DOUBLE = 2**53
"""Below this, float64 tells every whole number from its neighbours."""


class DType(StrEnum):
    FLOAT = "float"
    INTEGER = "integer"
    BOOLEAN = "boolean"
    STRING = "string"

    @functools.cached_property  # read on every call of predict
    def storage(self) -> np.dtype[Any]:
        """The arrays' type. True and false are held as the floats 1 and 0, so that a mask can be multiplied."""
        return {DType.INTEGER: INT64, DType.STRING: STRINGS}.get(self, FLOAT32)


def is_integer(array: Any) -> bool:
    return array.dtype.kind in "iu"


def is_text(array: Any) -> bool:
    return array.dtype == STRINGS


def is_whole(number: float) -> bool:
    """Whether `number` is a whole number that int64 can hold."""
    return abs(number) < 2**63 and number == int(number)


def storage_of(array: Any) -> np.dtype[Any]:
    """Return the type in which a result or a parameter is kept: int64 if it is that, and float32 otherwise."""
    return INT64 if getattr(array, "dtype", None) == INT64 else FLOAT32
