"""NumPy's arrays as static values. Their sizes are checked before they are made."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnlib.common import Array
from translator.common import limits
from translator.common.errors import TranslationError
from translator.keras.lambdas.evaluation.context import Evaluator
from translator.keras.lambdas.evaluation.values import LibraryName, describe

NUMPY_TYPES = ("bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16")
_STEPS_PER_ARRAY = 4
_PYTHON_TYPES = {"float": "float64", "int": "int64", "double": "float64"}


def reserve(evaluator: Evaluator, shape: Sequence[Any]) -> None:
    """Count an array of this shape, which is about to be made."""
    if len(shape) > limits.AXES or not all(isinstance(size, int) for size in shape):
        raise ValueError("an array's shape must be a few whole numbers")
    count = math.prod(max(size, 1) for size in shape)
    if count > limits.STATIC_VALUES:
        raise TranslationError(f"makes an array of {count:,} values, and the limit is {limits.STATIC_VALUES:,}")
    evaluator.spend(_STEPS_PER_ARRAY)
    evaluator.spend_on_values(count)


def numpy_type(dtype: Any) -> str | None:
    name = dtype.path.rpartition(".")[2] if isinstance(dtype, LibraryName) else dtype
    if name is not None and not (isinstance(name, str) and name in (*NUMPY_TYPES, *_PYTHON_TYPES)):
        raise ValueError(f"the type is {describe(dtype)}")
    return _PYTHON_TYPES.get(str(name), name)


def to_array(evaluator: Evaluator, value: Any) -> Array:
    """Return a number, an array or nested sequences of those as an array. An array stays the same object."""
    if isinstance(value, np.ndarray):
        reserve(evaluator, value.shape)
        return value
    evaluator.spend()
    if isinstance(value, int | float) and np.asarray(value).dtype != object:
        return np.asarray(value)
    if not isinstance(value, list | tuple | range):
        raise TranslationError(f"gives {describe(value)} to NumPy, which is not implemented")
    items = [to_array(evaluator, item) for item in value]
    reserve(evaluator, [len(items), *(items[0].shape if items else ())])
    return np.array(items)


def broadcast_arrays(evaluator: Evaluator, *values: Any) -> list[Any]:
    """Return the operands of an element-wise function. A number stays one, since NumPy gives it the array's type."""
    arrays = [to_array(evaluator, value) for value in values]
    reserve(evaluator, np.broadcast_shapes(*(array.shape for array in arrays)))
    return [value if isinstance(value, int | float) else array for value, array in zip(values, arrays, strict=True)]


def from_numpy(result: Any) -> Any:
    """Return a scalar of NumPy as Python's own number."""
    return result.item() if isinstance(result, np.generic) else result
