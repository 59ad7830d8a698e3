"""Formulas: functions in which each result depends on the same cell of each array, and on sums along the last axis.

The NumPy code is the reference. An engine may trace it, and run it as one pass over the arrays.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from nnlib.common.arrays import Array, ArrayShape, axis_back, axis_last, has_channels_last
from nnlib.common.dispatch import tunable

Function = TypeVar("Function", bound=Callable[..., Array])
_PLAIN_TYPES = bool, int, float, type(None)
"""NumPy's own numbers have a say in the result's type."""


class BoundFormula(NamedTuple):
    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...] = ()

    def apply(self, *arrays: Any) -> Any:
        return self.function(*arrays, **dict(self.options))


@tunable
def evaluate(x: Array, formula: BoundFormula, *others: Array) -> Array:
    """Apply the formula to arrays that broadcast."""
    return formula.apply(x, *others)


def formula(function: Function) -> Function:
    """Mark a function of arrays, and of numbers as its keywords. It must not branch on the arrays or their shapes."""
    without_options = BoundFormula(function)
    code = function.__code__
    keywords = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]

    @functools.wraps(function)
    def run(*arrays: Array, **options: Any) -> Array:
        if not options:
            return evaluate(arrays[0], without_options, *arrays[1:])
        if not arrays or not all(name in keywords and type(value) in _PLAIN_TYPES for name, value in options.items()):
            return function(*arrays, **options)
        return evaluate(arrays[0], BoundFormula(function, tuple(options.items())), *arrays[1:])

    return cast(Function, run)


def keeping_channels_last(
    run: Callable[[tuple[Array, ...], ArrayShape], Any], arrays: tuple[Array, ...], shape: ArrayShape
) -> Any:
    """For the tuned kernels: give the result, of that shape, channels last in memory if an array has them so."""
    if not any(x.shape == shape and has_channels_last(x) for x in arrays):
        return run(arrays, shape)
    moved = tuple(axis_last(x.reshape((1,) * (len(shape) - x.ndim) + x.shape), 1) for x in arrays)
    y = run(moved, (shape[0], *shape[2:], shape[1]))
    return y if y is NotImplemented else axis_back(y, 1)
