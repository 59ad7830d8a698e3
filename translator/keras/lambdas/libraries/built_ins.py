"""Those of Python's built-in functions that only compute."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from translator.keras.bare.free_sizes import FreeSize
from translator.keras.lambdas.evaluation import operators, sequences
from translator.keras.lambdas.evaluation.context import Evaluator
from translator.keras.lambdas.evaluation.library import define_constants, defines
from translator.keras.lambdas.evaluation.sequences import items_of, static_number
from translator.keras.lambdas.evaluation.values import LibraryName, Opaque, SavedList, StaticShape, TensorValue

_CLASSES = {"bool": bool, "dict": dict, "float": float, "int": int, "list": list, "str": str, "tuple": tuple}
_ERRORS = ("AssertionError", "Exception", "NotImplementedError", "RuntimeError", "TypeError", "ValueError")


def _built_in(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return defines(*(f"builtins.{name}" for name in names))


# To Python 2, the first two are globals.
define_constants("builtins", **{"True": True, "False": False, "Ellipsis": ...})
_built_in("all")(lambda evaluator, values: all(map(sequences.is_true, items_of(evaluator, values))))
_built_in("any")(lambda evaluator, values: any(map(sequences.is_true, items_of(evaluator, values))))
_built_in("bool")(lambda evaluator, value: sequences.is_true(value))
_built_in("dict")(lambda evaluator, /, **entries: entries)
_built_in("len")(sequences.length)
_built_in("list")(lambda evaluator, values=(): items_of(evaluator, values))
_built_in("pow")(lambda evaluator, base, exponent: operators.binary(evaluator, "**", base, exponent))
_built_in("reversed")(lambda evaluator, values: reversed(items_of(evaluator, values)))
_built_in("slice")(lambda evaluator, *bounds: slice(*bounds))
_built_in("str", *_ERRORS)(lambda evaluator, *values: Opaque.TEXT)
_built_in("tuple")(lambda evaluator, values=(): tuple(items_of(evaluator, values)))
defines("builtins.print", "tf.print")(lambda evaluator, /, *values, **options: None)


def _lazy(evaluator: Evaluator, items: list[Any]) -> Any:
    """Return what Python 2 gives as a list, and Python 3 as an iterator that is used up once."""
    return items if evaluator.is_python_2 else iter(items)


@_built_in("range", "xrange")
def make_range(evaluator: Evaluator, *bounds: Any) -> Any:
    numbers = range(*map(static_number, bounds))
    sequences.reserve_items(evaluator, len(numbers))
    return list(numbers) if evaluator.is_python_2 else numbers


@_built_in("enumerate")
def enumerate_items(evaluator: Evaluator, values: Any, start: Any = 0) -> Any:
    return enumerate(items_of(evaluator, values), start)


@_built_in("zip")
def zip_items(evaluator: Evaluator, *columns: Any) -> Any:
    rows = zip(*(sequences.iterate(evaluator, column) for column in columns), strict=False)
    items = []
    for row in rows:
        evaluator.spend(len(row))
        items.append(row)
    return _lazy(evaluator, items)


@_built_in("map")
def map_items(evaluator: Evaluator, function: Any, *columns: Any) -> Any:
    return _lazy(evaluator, [evaluator.invoke(function, *row) for row in zip_items(evaluator, *columns)])


@_built_in("sum")
def add_items(evaluator: Evaluator, values: Any, start: Any = None) -> Any:
    terms = items_of(evaluator, values)
    # Python starts from 0, which would only add a line to the script.
    if start is not None or not terms or not isinstance(terms[0], TensorValue):
        terms.insert(0, 0 if start is None else start)
    return functools.reduce(functools.partial(operators.binary, evaluator, "+"), terms)


@defines("functools.reduce", "builtins.reduce")
def reduce_items(evaluator: Evaluator, function: Any, values: Any, *initial: Any) -> Any:
    return functools.reduce(functools.partial(evaluator.invoke, function), items_of(evaluator, values), *initial)


def _number(value: Any) -> float:
    value = static_number(value)
    if isinstance(value, np.ndarray) and value.size == 1:
        return value.item()
    if not isinstance(value, int | float):
        raise TypeError("it takes numbers that are known while translating")
    return value


def _choose_extreme(choose: Callable[..., Any], evaluator: Evaluator, *values: Any) -> Any:
    return choose(map(_number, items_of(evaluator, values[0]) if len(values) == 1 else values))


_built_in("max")(functools.partial(_choose_extreme, max))
_built_in("min")(functools.partial(_choose_extreme, min))
_built_in("sorted")(lambda evaluator, values: sorted(map(_number, items_of(evaluator, values))))


@_built_in("abs")
def absolute(evaluator: Evaluator, x: Any) -> Any:
    return evaluator.tf("math.abs", x) if isinstance(x, TensorValue) else abs(_number(x))


@_built_in("int")
def to_integer(evaluator: Evaluator, x: Any) -> Any:
    if isinstance(x.value if isinstance(x, TensorValue) else x, FreeSize):
        return evaluator.tf("cast", x, dtype="int32")
    return operators.checked_number(int(_number(x)))


@_built_in("float")
def to_float(evaluator: Evaluator, x: Any) -> Any:
    return float(x) if isinstance(x, str) and x in ("inf", "-inf", "nan") else float(_number(x))


@_built_in("round")
def round_number(evaluator: Evaluator, x: Any) -> Any:
    """Python 2 rounds a half away from zero, and gives a float."""
    number = _number(x)
    if evaluator.is_python_2:
        return float(np.trunc(number + np.copysign(0.5, number)))
    return operators.checked_number(round(number))


@_built_in("isinstance")
def is_instance(evaluator: Evaluator, value: Any, classes: Any) -> bool:
    listed = items_of(evaluator, classes) if isinstance(classes, tuple) else [classes]
    names = {entry.path.removeprefix("builtins.") if isinstance(entry, LibraryName) else "" for entry in listed}
    if not names <= _CLASSES.keys():
        raise TypeError(f"the classes must be among {', '.join(_CLASSES)}")
    if isinstance(value, SavedList | StaticShape) and ("list" in names) != ("tuple" in names):
        raise TypeError("the file does not show whether the value was a list or a tuple")
    return isinstance(value, tuple(_CLASSES[name] for name in names))
