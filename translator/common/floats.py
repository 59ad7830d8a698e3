"""Numbers from model files."""

import math

import numpy as np

from translator.common.errors import TranslationError


def as_typed(name: str, value: float) -> float:
    """Return the short decimal behind a stored float32: 0.3 for 0.30000001192092896."""
    if not math.isfinite(value):
        raise TranslationError(f"{name} is {value}, but must be finite")
    single = np.float32(value) if abs(value) < 1e38 else None
    return float(str(single)) if single is not None and float(single) == value else float(value)
