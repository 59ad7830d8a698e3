"""The types of tensors, and the arrays that hold them."""

from enum import StrEnum
from typing import Any

import numpy as np

FLOAT32, INT64 = np.dtype("float32"), np.dtype("int64")


class DType(StrEnum):
    FLOAT = "float"
    INTEGER = "integer"
    BOOLEAN = "boolean"
    STRING = "string"

    @property
    def storage(self) -> np.dtype[Any]:
        """The arrays' type. True and false are held as the floats 1 and 0, so that a mask can be multiplied."""
        return INT64 if self is DType.INTEGER else FLOAT32


def is_integer(array: Any) -> bool:
    return array.dtype.kind in "iu"
