"""NumPy and `math`, on static values."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from translator.keras.lambdas.evaluation import sequences
from translator.keras.lambdas.evaluation.arrays import (
    NUMPY_TYPES,
    broadcast_arrays,
    from_numpy,
    numpy_type,
    reserve,
    to_array,
)
from translator.keras.lambdas.evaluation.context import Evaluator
from translator.keras.lambdas.evaluation.library import define_constants, defines
from translator.keras.lambdas.evaluation.operators import checked_number

_MATH: list[Callable[..., Any]] = [
    math.atan, math.cos, math.exp, math.fabs, math.log, math.log2, math.log10, math.pow, math.radians, math.sin,
    math.sqrt, math.tan, math.tanh,
]  # fmt: skip
_ELEMENTWISE: list[np.ufunc] = [
    np.absolute, np.add, np.ceil, np.cos, np.exp, np.floor, np.log, np.log2, np.log10, np.maximum, np.minimum,
    np.multiply, np.power, np.sin, np.sqrt, np.square, np.subtract, np.tan, np.tanh,
]  # fmt: skip
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "max": np.max, "mean": np.mean, "min": np.min, "prod": np.prod, "std": np.std, "sum": np.sum,
}  # fmt: skip

define_constants("math", e=math.e, inf=math.inf, pi=math.pi)
define_constants("np", e=math.e, inf=math.inf, Inf=math.inf, pi=math.pi, newaxis=None)


def _apply_math(function: Callable[..., Any], evaluator: Evaluator, *numbers: Any) -> Any:
    return function(*map(sequences.static_number, numbers))


def _round_math(function: Callable[[float], int], evaluator: Evaluator, number: Any) -> Any:
    result = checked_number(function(sequences.static_number(number)))
    return float(result) if evaluator.is_python_2 else result


def _apply_elementwise(function: np.ufunc, evaluator: Evaluator, *operands: Any) -> Any:
    if len(operands) != function.nin:
        raise TypeError(f"it takes {function.nin}")
    # NumPy 2.1 began to keep integers in floor and ceil.
    options: dict[str, Any] = {"dtype": "float64"} if function in (np.floor, np.ceil) else {}
    return from_numpy(function(*broadcast_arrays(evaluator, *operands), **options))


def _reduce(
    function: Callable[..., Any], evaluator: Evaluator, a: Any, axis: Any = None, *, keepdims: Any = False
) -> Any:
    return from_numpy(function(to_array(evaluator, a), axis=axis, keepdims=sequences.is_true(keepdims)))


@defines("np.array", "<array>.astype", "<array>.copy")
def array(evaluator: Evaluator, values: Any, dtype: Any = None) -> Any:
    return np.array(to_array(evaluator, values), numpy_type(dtype))


@defines("np.asarray")
def asarray(evaluator: Evaluator, values: Any, dtype: Any = None) -> Any:
    return np.asarray(to_array(evaluator, values), numpy_type(dtype))


def _convert(dtype: str, evaluator: Evaluator, value: Any) -> Any:
    return from_numpy(array(evaluator, value, dtype)[()])


for _function in _MATH:
    defines(f"math.{_function.__name__}")(functools.partial(_apply_math, _function))
defines("math.floor")(functools.partial(_round_math, math.floor))
defines("math.ceil")(functools.partial(_round_math, math.ceil))
for _ufunc in _ELEMENTWISE:
    defines(f"np.{_ufunc.__name__}")(functools.partial(_apply_elementwise, _ufunc))
defines("np.abs")(functools.partial(_apply_elementwise, np.absolute))
for _name, _function in _REDUCTIONS.items():
    defines(f"np.{_name}", f"<array>.{_name}")(functools.partial(_reduce, _function))
for _name in (*NUMPY_TYPES, "float", "int"):
    defines(f"np.{_name}")(functools.partial(_convert, _name))


@defines("np.full")
def full(evaluator: Evaluator, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    sizes = [shape] if isinstance(shape, int) else evaluator.to_plain(shape)
    reserve(evaluator, sizes)
    return np.full(sizes, to_array(evaluator, fill_value), numpy_type(dtype))


defines("np.zeros")(lambda evaluator, shape, dtype=None: full(evaluator, shape, 0.0, dtype))
defines("np.ones")(lambda evaluator, shape, dtype=None: full(evaluator, shape, 1.0, dtype))


@defines("np.eye")
def eye(evaluator: Evaluator, size: Any, *, dtype: Any = None) -> Any:
    reserve(evaluator, [size, size])
    return np.eye(size, dtype=numpy_type(dtype))


@defines("np.arange")
def arange(evaluator: Evaluator, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    if stop is None:
        start, stop = 0, start
    reserve(evaluator, [math.ceil((float(stop) - float(start)) / float(step))])
    return array(evaluator, np.arange(*broadcast_arrays(evaluator, start, stop, step)), dtype)


@defines("np.linspace")
def linspace(evaluator: Evaluator, start: Any, stop: Any, num: Any = 50, endpoint: Any = True) -> Any:
    reserve(evaluator, [num])
    return np.linspace(float(start), float(stop), num, sequences.is_true(endpoint))


@defines("np.reshape", "<array>.reshape")
def reshape(evaluator: Evaluator, a: Any, *shape: Any) -> Any:
    return to_array(evaluator, a).reshape(*evaluator.to_plain(shape))


@defines("np.transpose", "<array>.transpose")
def transpose(evaluator: Evaluator, a: Any, *axes: Any) -> Any:
    return to_array(evaluator, a).transpose(*evaluator.to_plain(axes))


@defines("np.expand_dims")
def expand_dims(evaluator: Evaluator, a: Any, axis: Any) -> Any:
    return np.expand_dims(to_array(evaluator, a), evaluator.to_plain(axis))


@defines("<array>.tolist")
def to_list(evaluator: Evaluator, a: Any) -> Any:
    values = to_array(evaluator, a)
    sequences.reserve_items(evaluator, math.prod(max(size, 1) for size in values.shape))
    return values.tolist()
