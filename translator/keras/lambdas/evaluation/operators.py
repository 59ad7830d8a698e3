"""Python's operators, on tensors and on static values."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from translator.common.errors import TranslationError
from translator.keras.bare.free_sizes import FreeSize
from translator.keras.lambdas.evaluation import sequences
from translator.keras.lambdas.evaluation.arrays import broadcast_arrays, from_numpy
from translator.keras.lambdas.evaluation.context import Evaluator
from translator.keras.lambdas.evaluation.values import (
    BoundMethod,
    LibraryName,
    Opaque,
    SavedList,
    StaticShape,
    TensorValue,
    describe,
)

_OPERATORS: dict[str, tuple[Callable[[Any, Any], Any] | None, str]] = {
    "+": (operator.add, "math.add"),
    "-": (operator.sub, "math.subtract"),
    "*": (operator.mul, "math.multiply"),
    "/": (operator.truediv, "math.truediv"),
    "//": (operator.floordiv, "math.floordiv"),
    "%": (operator.mod, "math.floormod"),
    "**": (operator.pow, "math.pow"),
    "@": (None, "linalg.matmul"),
    "&": (operator.and_, "math.logical_and"),
    "|": (operator.or_, "math.logical_or"),
    "^": (operator.xor, "math.logical_xor"),
    "<<": (operator.lshift, ""),
    ">>": (operator.rshift, ""),
    "<": (operator.lt, "math.less"),
    "<=": (operator.le, "math.less_equal"),
    ">": (operator.gt, "math.greater"),
    ">=": (operator.ge, "math.greater_equal"),
    "==": (operator.eq, "math.equal"),
    "!=": (operator.ne, "math.not_equal"),
}
"""Each one's function on static values, and its bare op."""
_MAX_BITS = 64


def _unsupported(symbol: str, *operands: Any) -> TranslationError:
    return TranslationError(f"applies {symbol} to {' and '.join(map(describe, operands))}, which is not implemented")


def checked_number(value: Any) -> Any:
    """Return a static result, unless it is complex or an integer that could grow without bound."""
    if isinstance(value, complex) or (isinstance(value, int) and value.bit_length() > _MAX_BITS):
        raise OverflowError(f"a number is complex or has more than {_MAX_BITS} bits")
    return value


def unary(evaluator: Evaluator, symbol: str, x: Any) -> Any:
    match symbol:
        case "not" | "bool":
            return sequences.is_true(x) == (symbol == "bool")
        case "iter":
            return sequences.iterate(evaluator, x)
        case "tuple":
            return tuple(sequences.items_of(evaluator, x))
        case "with" if x is Opaque.SCOPE:
            return BoundMethod("__exit__", lambda *arguments: None)
        case "-" | "+" if isinstance(x, TensorValue | int | float | np.ndarray | SavedList):
            return binary(evaluator, "*", x, -1 if symbol == "-" else 1, is_elementwise=True)
        case "~" if isinstance(x, TensorValue) and evaluator.dtype_of(x) == "bool":
            return evaluator.tf("math.logical_not", x)
    raise _unsupported(symbol, x)


def binary(evaluator: Evaluator, symbol: str, a: Any, b: Any, is_elementwise: bool = False) -> Any:
    """Apply an operator. `is_elementwise` says that it cannot mean the repetition of a list."""
    if symbol == "[]":
        return sequences.get_item(evaluator, a, b)
    if symbol in ("is", "is not"):
        return _are_identical(a, b) == (symbol == "is")
    if symbol in ("in", "not in"):
        return _contains(evaluator, b, a) == (symbol == "in")
    if symbol in ("==", "!="):
        has_none = sequences.is_none(a) or sequences.is_none(b)
        if has_none or not any(isinstance(side, TensorValue | np.ndarray) for side in (a, b)):
            return sequences.are_equal(evaluator, a, b) == (symbol == "==")
    if symbol.endswith("=") and symbol not in _OPERATORS:
        return _apply_in_place(evaluator, symbol.removesuffix("="), a, b)
    if symbol == "/2":
        symbol = "//" if all(_holds_integers(evaluator, side) for side in (a, b)) else "/"
    if any(isinstance(side, TensorValue | FreeSize) for side in (a, b)):
        return _apply_to_tensors(evaluator, symbol, a, b)
    if any(isinstance(side, str | Opaque) for side in (a, b)) and symbol in ("+", "%", "*"):
        return Opaque.TEXT
    if not is_elementwise and (joined := _apply_to_lists(evaluator, symbol, a, b)) is not None:
        return joined
    return _apply_to_numbers(evaluator, symbol, a, b)


def _are_identical(a: Any, b: Any) -> bool:
    if a is None or b is None:
        return sequences.is_none(a) and sequences.is_none(b)
    if any(isinstance(side, bool | LibraryName) for side in (a, b)):
        return type(a) is type(b) and bool(a == b)
    raise _unsupported("is", a, b)


def _contains(evaluator: Evaluator, container: Any, item: Any) -> bool:
    if isinstance(container, str) and isinstance(item, str):
        evaluator.spend_on_values(len(container) * len(item))
        return item in container
    members = container if isinstance(container, dict | frozenset) else sequences.items_of(evaluator, container)
    return any(sequences.are_equal(evaluator, member, item) for member in members)


def _holds_integers(evaluator: Evaluator, value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind != "f"
    return not evaluator.dtype_of(value).startswith("float")


def _apply_in_place(evaluator: Evaluator, symbol: str, a: Any, b: Any) -> Any:
    """Apply `+=` and the like, which change a list or an array for all who hold it."""
    result = binary(evaluator, symbol, a, b)
    if isinstance(a, list) and isinstance(result, list | tuple):
        a[:] = result
    elif isinstance(a, np.ndarray) and isinstance(result, np.ndarray):
        np.copyto(a, result)
    else:
        return result
    return a


def _apply_to_tensors(evaluator: Evaluator, symbol: str, a: Any, b: Any) -> Any:
    spelling = _OPERATORS[symbol][1]
    is_bitwise = symbol in ("&", "|", "^") and any(evaluator.dtype_of(side) != "bool" for side in (a, b))
    if not spelling or is_bitwise:
        raise _unsupported(symbol, a, b)
    if symbol in ("==", "!=") and evaluator.tensorflow_major != 2:
        raise TranslationError(
            f"applies {symbol} to a tensor, which compares elements only from TensorFlow 2 on. Use K.equal"
        )
    return evaluator.tf(spelling, a, b)


def _apply_to_lists(evaluator: Evaluator, symbol: str, a: Any, b: Any) -> Any:
    """Join or repeat lists and tuples. Return None for any other operation."""
    if symbol == "*" and isinstance(a, int):
        a, b = b, a
    joins = symbol == "+" and isinstance(b, list | tuple)
    repeats = symbol == "*" and isinstance(b, int)
    if not isinstance(a, list | tuple) or not (joins or repeats):
        return None
    saved = [side for side in (a, b) if isinstance(side, SavedList)]
    # Sizes are joined to shapes. Anything else may have been meant element by element.
    if saved and (repeats or len(saved) > 1 or not all(isinstance(item, int | None) for item in saved[0])):
        raise TranslationError(
            f"applies {symbol} to a saved list, and the file does not show whether that was an array"
        )
    sequences.reserve_items(evaluator, len(a) + len(b) if joins else len(a) * b)
    items = [*a, *b] if joins else list(a) * b
    if isinstance(a, StaticShape) or isinstance(b, StaticShape):
        return StaticShape(items)
    return items if isinstance(a, list) else tuple(items)


def _apply_to_numbers(evaluator: Evaluator, symbol: str, a: Any, b: Any) -> Any:
    function = _OPERATORS[symbol][0]
    if function and any(isinstance(side, np.ndarray | SavedList) for side in (a, b)):
        return from_numpy(function(*broadcast_arrays(evaluator, a, b)))
    if not function or not all(isinstance(side, int | float) for side in (a, b)):
        raise _unsupported(symbol, a, b)
    if symbol in ("**", "<<") and isinstance(a, int) and isinstance(b, int) and b > _MAX_BITS:
        raise OverflowError(f"a number has more than {_MAX_BITS} bits")
    return checked_number(function(a, b))
