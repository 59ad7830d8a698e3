"""Iterating over values, indexing them, comparing them and testing their truth."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nnlib.graph import Tensor
from translator.common import limits
from translator.common.errors import TranslationError
from translator.keras.bare.free_sizes import FreeSize
from translator.keras.lambdas.evaluation.arrays import from_numpy
from translator.keras.lambdas.evaluation.context import Evaluator
from translator.keras.lambdas.evaluation.values import (
    LibraryName,
    SavedList,
    StaticShape,
    TensorValue,
    UserFunction,
    describe,
)

_LONE_LIST = "takes its one input for a list. The file does not show whether the layer got `x` or `[x]`"


def reserve_items(evaluator: Evaluator, count: int) -> None:
    """Count a list of this length, which is about to be made."""
    if count > limits.STATIC_ITEMS:
        raise TranslationError(f"makes a list of {count:,} items, and the limit is {limits.STATIC_ITEMS:,}")
    evaluator.spend(1 + max(count, 0) // 4)


def iterate(evaluator: Evaluator, value: Any) -> Iterator[Any]:
    """Return an iterator. Like Python's, it follows a list that changes meanwhile, and is used up only once."""
    if isinstance(value, list | tuple | range | Iterator):
        return iter(value)
    if isinstance(value, np.ndarray):
        return map(from_numpy, value)
    if isinstance(value, TensorValue):
        return (get_item(evaluator, value, index) for index in range(length(evaluator, value)))
    raise TranslationError(f"loops over {describe(value)}, which is not implemented")


def items_of(evaluator: Evaluator, value: Any) -> list[Any]:
    items = []
    for item in iterate(evaluator, value):
        evaluator.spend()
        items.append(item)
    reserve_items(evaluator, len(items))
    return items


def length(evaluator: Evaluator, value: Any) -> int:
    if isinstance(value, list | tuple | range | dict | str | np.ndarray):
        return len(value)
    if not isinstance(value, TensorValue):
        raise TranslationError(f"takes the length of {describe(value)}, which is not implemented")
    size = evaluator.shape_of(value)[0]
    if isinstance(size, FreeSize):
        raise TranslationError(
            _LONE_LIST if value.may_be_list else "counts or loops over a batch's samples, which is not implemented"
        )
    return int(size)


def static_number(value: Any) -> Any:
    """Return a tensor that is one known number as that number, and any other value as it is."""
    return value.value if isinstance(value, TensorValue) and isinstance(value.value, int | float) else value


def _static_index(key: Any, on_array: bool = False) -> Any:
    """Check that an index into a static value is made of whole numbers."""
    key = static_number(key)
    if isinstance(key, slice):
        return slice(*map(_static_index, (key.start, key.stop, key.step)))
    if on_array and isinstance(key, tuple):
        return tuple(entry if entry is ... else _static_index(entry) for entry in key)
    if not isinstance(key, int | None):
        raise TranslationError(f"has {describe(key)} as an index, which is not implemented")
    return key


def dict_key(key: Any) -> Any:
    if not isinstance(key, str | int | None):
        raise TranslationError(f"has {describe(key)} as a dict's key, which is not implemented")
    return key


def get_item(evaluator: Evaluator, container: Any, key: Any) -> Any:
    if isinstance(container, TensorValue):
        return _index_tensor(evaluator, container, key)
    if isinstance(container, dict):
        return container[dict_key(key)]
    if isinstance(container, np.ndarray) or (isinstance(container, SavedList) and isinstance(key, tuple)):
        array = container if isinstance(container, np.ndarray) else np.array(evaluator.to_plain(container), "float64")
        return from_numpy(array[_static_index(key, on_array=True)])
    if not isinstance(container, list | tuple | range | str):
        raise TranslationError(f"indexes {describe(container)}, which is not implemented")
    item = container[_static_index(key)]
    if not isinstance(key, slice):
        return item
    reserve_items(evaluator, len(item))
    return type(container)(item) if isinstance(container, StaticShape | SavedList) else item


def _index_tensor(evaluator: Evaluator, x: TensorValue, key: Any) -> Any:
    if x.may_be_list and type(key) is int and key in (0, -1):
        raise TranslationError(_LONE_LIST)
    entries = key if isinstance(key, tuple) else (key,)
    # TensorFlow reads a list as one index for each axis, and Theano as several for one.
    if isinstance(key, list) and any(isinstance(entry, slice) for entry in key):
        entries = tuple(key)
    for axis, entry in enumerate(entries):
        is_tensor = isinstance(entry, TensorValue) and isinstance(entry.value, list | Tensor)
        if is_tensor or isinstance(entry, list | tuple | range | np.ndarray):
            raise TranslationError(f"has {describe(entry)} as index {axis} of a tensor, which is not implemented")
    return evaluator.tf("__operators__.getitem", x, key=list(entries))


def set_item(evaluator: Evaluator, container: Any, key: Any, value: Any) -> None:
    if isinstance(container, dict):
        container[dict_key(key)] = value
    elif isinstance(container, list) and not isinstance(key, slice):
        container[_static_index(key)] = value
    elif isinstance(container, np.ndarray) and isinstance(value, int | float | np.ndarray):
        index = _static_index(key, on_array=True)
        evaluator.spend_on_values(np.size(container[index]))
        container[index] = value
    else:
        raise TranslationError(
            f"assigns {describe(value)} to a part of {describe(container)}, which is not implemented"
        )


def is_none(value: Any) -> bool:
    return value is None or isinstance(value, FreeSize)


def is_true(value: Any) -> bool:
    value = static_number(value)
    if is_none(value):
        return False
    if isinstance(value, int | float | str | list | tuple | dict | range | np.ndarray):
        return bool(value)
    if isinstance(value, UserFunction | LibraryName):
        return True
    raise TranslationError(f"branches on {describe(value)}, which is not known while translating")


def are_equal(evaluator: Evaluator, a: Any, b: Any) -> bool:
    """Compare static values."""
    evaluator.spend()
    if is_none(a) or is_none(b):
        return is_none(a) and is_none(b)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        is_loose = any(isinstance(side, StaticShape | SavedList) for side in (a, b))
        if len(a) != len(b) or not (is_loose or isinstance(a, list) == isinstance(b, list)):
            return False
        return all(are_equal(evaluator, *pair) for pair in zip(a, b, strict=True))
    if not all(isinstance(side, int | float | str | list | tuple) for side in (a, b)):
        raise TranslationError(f"compares {describe(a)} with {describe(b)}, which is not implemented")
    return bool(a == b)
