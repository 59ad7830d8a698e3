"""Formulas: functions in which each result depends on the same cell of each array, and on sums along the last axis.

The NumPy code is the reference. An engine may trace it, and run it as one pass over the arrays.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from nnlib.common.arrays import Array
from nnlib.common.dispatch import tunable

Function = TypeVar("Function", bound=Callable[..., Array])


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

    @functools.wraps(function)
    def run(*arrays: Array, **options: Any) -> Array:
        if not options:
            return evaluate(arrays[0], without_options, *arrays[1:])
        if not arrays or not all(isinstance(value, int | float | None) for value in options.values()):
            return function(*arrays, **options)
        return evaluate(arrays[0], BoundFormula(function, tuple(options.items())), *arrays[1:])

    return cast(Function, run)
