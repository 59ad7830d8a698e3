"""Constant folding: ops on numbers and sizes give Python values, from which a graph computes shapes and axes."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from nnlib.graph import Tensor
from translator.common.errors import TranslationError
from translator.keras.bare.free_sizes import FreeSize, SizeFormula, map_sizes, to_lists, to_object_array
from translator.keras.config.nodes import find_leaves
from translator.keras.lowering.table import Call

Lower: TypeAlias = Callable[..., Any]

_MAX_FOLDED_VALUES = 4096
_MAX_RESULT_VALUES = 1024
"""A larger result is left to the script."""
_MAX_FORMULA_DEPTH = 32


def are_constant(*arguments: Any) -> bool:
    return not find_leaves(Tensor, list(arguments))


def is_small(shape: Sequence[int]) -> bool:
    """Whether a result of this shape is folded."""
    return math.prod(shape) <= _MAX_RESULT_VALUES


def check_foldable(count: int) -> None:
    """Limit the size of folded constants, which could otherwise double from op to op."""
    if count > _MAX_FOLDED_VALUES:
        raise TranslationError(
            f"it works on {count:,} sizes and constants, and the limit is {_MAX_FOLDED_VALUES:,}. Rebuild the model "
            "with the result as one constant"
        )


def always(*numbers: Any) -> bool:
    return True


def never(*numbers: Any) -> bool:
    return False


def is_order_known(x: Any, y: Any, largest_bound: int = 0) -> bool:
    """Whether two numbers are in the same order whatever the free sizes are. An axis has at least one cell."""
    if not isinstance(map_sizes(lambda a, b: a - b, x, y), FreeSize):
        return True
    size, bound = (x, y) if isinstance(x, FreeSize) else (y, x)
    return size.source is not None and not isinstance(bound, FreeSize) and bound <= largest_bound


def survives_rounding(x: Any) -> bool:
    """Whether a free size is too large for the trials to round it all alike, as they would 1 / length."""
    return isinstance(map_sizes(int, x), FreeSize)


def folds(function: Callable[..., Any], is_sound: Callable[..., bool] = never) -> Callable[[Lower], Lower]:
    """Let an element-wise lowering apply `function` instead, where all its operands are constants.

    Trials cannot show a threshold, so numbers among which is a free size fold only if `is_sound` says so of them.
    """

    def decorate(lower: Lower) -> Lower:
        signature = inspect.signature(lower)

        @functools.wraps(lower)
        def fold_or_lower(call: Call, *positional: Any, **keywords: Any) -> Any:
            _, *operands = signature.bind(call, *positional, **keywords).args
            if not are_constant(operands):
                return lower(call, *operands)
            cells = np.broadcast(*map(to_object_array, operands))
            if not is_small(cells.shape):
                return lower(call, *operands)
            results = []
            for numbers in cells:
                if any(isinstance(number, FreeSize) for number in numbers) and not is_sound(*numbers):
                    return lower(call, *operands)
                results.append(_fold_cell(function, lower, numbers))
            return to_lists(to_object_array(results).reshape(cells.shape))

        return fold_or_lower

    return decorate


def _fold_cell(function: Callable[..., Any], lower: Lower, numbers: tuple[Any, ...]) -> Any:
    result = map_sizes(functools.partial(_apply_in_float32, function), *numbers)
    if not isinstance(result, FreeSize):
        return result
    sizes = [number for number in numbers if isinstance(number, FreeSize)]
    for size in sizes:
        if size == result and type(size.trials[0]) is type(result.trials[0]):
            return size
    depth = 1 + max(size.formula.depth if size.formula else 0 for size in sizes)
    return replace(result, formula=SizeFormula(lower, numbers, depth)) if depth <= _MAX_FORMULA_DEPTH else result


def _apply_in_float32(function: Callable[..., Any], *numbers: Any) -> Any:
    """Apply `function` exactly to integers, and otherwise in float32."""
    if not all(isinstance(number, int) for number in numbers):
        return np.asarray(function(*map(np.float32, numbers))).item()
    # A float overflows at once, where a power of integers would grow for ever.
    if abs(float(function(*map(float, numbers)))) > 2**63:
        raise OverflowError("the result has more than 64 bits")
    result = function(*numbers)
    return result.item() if isinstance(result, np.generic) else result
