"""The attributes and methods of values. Each is listed here: no name from a file ever reaches `getattr`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from translator.common.errors import TranslationError
from translator.keras.bare.free_sizes import FreeSize
from translator.keras.lambdas.evaluation import sequences
from translator.keras.lambdas.evaluation.context import Evaluator
from translator.keras.lambdas.evaluation.library import FUNCTIONS, look_up
from translator.keras.lambdas.evaluation.values import (
    BoundMethod,
    LibraryName,
    Opaque,
    SavedList,
    StaticShape,
    TensorValue,
    TopValues,
    describe,
)

_MISSING = object()
# Keras sets these for its own bookkeeping, and so do some Lambdas.
_WITHOUT_EFFECT = ("_keras_shape", "_uses_learning_phase")


def get_attribute(evaluator: Evaluator, owner: Any, name: str) -> Any:
    if isinstance(owner, LibraryName):
        return look_up(f"{owner.path}.{name}")
    value = _property_of(evaluator, owner, name)
    if value is not _MISSING:
        return value
    method = _method_of(evaluator, owner, name)
    if method is None:
        raise TranslationError(f"uses .{name:.80} of {describe(owner)}, which is not implemented")
    return BoundMethod(name, functools.partial(method, evaluator, owner))


def set_attribute(owner: Any, name: str) -> None:
    if not isinstance(owner, TensorValue) or name not in _WITHOUT_EFFECT:
        raise TranslationError(f"sets .{name:.80} of {describe(owner)}, which is not implemented")


def _property_of(evaluator: Evaluator, owner: Any, name: str) -> Any:
    match owner, name:
        case TensorValue(), "shape" if evaluator.era.theano:
            return TensorValue(evaluator.shape_of(owner))
        case TensorValue(), "shape":
            return StaticShape(evaluator.shape_of(owner))
        case TensorValue(), "_keras_shape":
            return tuple(evaluator.shape_of(owner))
        case TensorValue(), "_keras_mask":
            return TensorValue(owner.mask) if owner.mask else None
        case TensorValue(), "dtype":
            return evaluator.dtype_of(owner)
        case TensorValue(), "ndim":
            return evaluator.rank_of(owner)
        case TensorValue(), "T":
            return evaluator.tf("transpose", owner)
        case TensorValue(), "name" | "device":
            return Opaque.TEXT
        case TopValues(), "values":
            return owner[0]
        case TopValues(), "indices":
            return owner[1]
        case StaticShape(), "ndims" | "rank":
            return len(owner)
        case StaticShape(), "dims":
            return list(owner)
        case (int() | FreeSize(), "value") | (str(), "base_dtype" | "name"):  # of a Dimension, and of a DType
            return owner
        case np.ndarray(), "shape":
            return owner.shape
        case np.ndarray(), "ndim":
            return owner.ndim
        case np.ndarray(), "size":
            return owner.size
        case np.ndarray(), "T":
            return owner.T
    return _MISSING


def _method_of(evaluator: Evaluator, owner: Any, name: str) -> Callable[..., Any] | None:
    if isinstance(owner, TensorValue):
        theano_method = FUNCTIONS.get(f"<theano>.{name}") if evaluator.era.theano else None
        return theano_method or _TENSOR_METHODS.get(name)
    if isinstance(owner, np.ndarray) or (isinstance(owner, SavedList) and name not in _METHODS[list]):
        return FUNCTIONS.get(f"<array>.{name}")
    return next((methods.get(name) for kind, methods in _METHODS.items() if isinstance(owner, kind)), None)


def extend(evaluator: Evaluator, container: Any, more: Any) -> None:
    """Add the items of `more` to a list, or its entries to a dict."""
    if isinstance(container, dict) and isinstance(more, dict):
        evaluator.spend(len(more))
        container.update(more)
    else:
        items = sequences.items_of(evaluator, more)
        sequences.reserve_items(evaluator, len(container) + len(items))
        list.extend(container, items)


def _in_linear_time(method: Callable[..., Any]) -> Callable[..., Any]:
    """Return a method whose time grows with its owner's length."""

    def apply(evaluator: Evaluator, items: Any, *arguments: Any) -> Any:
        evaluator.spend_on_values(len(items))
        return method(items, *arguments)

    return apply


def _index(evaluator: Evaluator, items: Any, wanted: Any) -> int:
    return [sequences.are_equal(evaluator, item, wanted) for item in items].index(True)


def _by_key(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda evaluator, entries, key, *default: method(entries, sequences.dict_key(key), *default)


def _format(evaluator: Evaluator, text: str, /, *values: Any, **named: Any) -> Opaque:
    return Opaque.TEXT


_TENSOR_METHODS: dict[str, Callable[..., Any]] = {
    "get_shape": lambda evaluator, x: StaticShape(evaluator.shape_of(x)),
    "set_shape": lambda evaluator, x, shape: None,
}
_METHODS: dict[type, dict[str, Callable[..., Any]]] = {
    StaticShape: {"as_list": lambda evaluator, shape: list(shape)},
    list: {
        "append": lambda evaluator, items, item: items.append(item),
        "copy": lambda evaluator, items: sequences.get_item(evaluator, items, slice(None)),
        "extend": extend,
        "index": _index,
        "insert": _in_linear_time(list.insert),
        "pop": _in_linear_time(list.pop),
        "reverse": _in_linear_time(list.reverse),
    },
    tuple: {"index": _index},
    dict: {
        "get": _by_key(dict.get),
        "pop": _by_key(dict.pop),
    },
    str: {
        "format": _format,
        "lower": _in_linear_time(str.lower),
    },
}
