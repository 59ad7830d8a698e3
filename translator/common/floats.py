"""Recovers the decimal numbers that a model's author wrote from the float32 values that its file stores."""

import math
import numbers

import numpy as np

from translator.common.errors import TranslationError


def shortest_decimal(name: str, value: float) -> float:
    """Return the short decimal behind a stored float32: 0.3 for 0.30000001192092896."""
    if not math.isfinite(value):
        raise TranslationError(f"{name} is {value}, but must be finite")
    fits_float32 = abs(value) < 1e38
    if fits_float32 and float(np.float32(value)) == value:
        return float(str(np.float32(value)))
    return float(value)


def as_attribute(name: str, value: float) -> float:
    """Return a constant as an op's attribute. A large integer stays an int, since every digit may count."""
    is_large_integer = isinstance(value, numbers.Integral) and 2**24 < abs(int(value)) < 2**63
    return int(value) if is_large_integer else shortest_decimal(name, float(value))
