"""Changing an array's type. Floats are float32 and integers int64; true and false are the floats 1 and 0."""

import numpy as np

from nnlib.common.arrays import Array, float_type
from nnlib.common.errors import check_choice

__all__ = ["check_range", "to_float", "to_float_backward", "to_integer"]

INTEGER_TYPES = ("int8", "int16", "int32", "uint8", "uint16", "uint32", "uint64")


def to_float(x: Array) -> Array:
    """Convert integers to the nearest floats."""
    return x.astype(float_type(x), copy=False)


def to_float_backward(dout: Array) -> Array:
    """Return dx, the gradient of `to_float`."""
    return dout


def to_integer(x: Array) -> Array:
    """Convert to integers, rounding towards zero. Raise ValueError for NaN, and for what int64 cannot hold."""
    if x.dtype.kind == "f":
        wrong = ~(abs(x) < 2.0**63)  # true of NaN too
        if wrong.any():
            raise ValueError(f"the model converts {float(x[wrong][0]):.7g} to an integer, which int64 cannot hold")
    return x.astype("int64", copy=False)


def check_range(x: Array, *, dtype: str) -> Array:
    """Return the integers `x`. Raise ValueError for one that the source's narrower `dtype` would have wrapped round."""
    check_choice("dtype", dtype, INTEGER_TYPES)
    limits = np.iinfo(dtype)
    for extreme in int(x.min()), int(x.max()):
        if not limits.min <= extreme <= limits.max:
            raise ValueError(f"the model's {dtype} arithmetic reaches {extreme:,}, and its overflow is not implemented")
    return x
