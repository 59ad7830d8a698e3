"""The table from each op to the function that spells it in ONNX."""

from collections.abc import Callable
from typing import Any, TypeVar

from nnlib.graph import Op

Spelling = Callable[..., Any]
"""Takes the op and a Wire or None for each operand, and returns a Wire or a list of them."""

_Function = TypeVar("_Function", bound=Spelling)
SPELLINGS: dict[type[Op], Spelling] = {}


class NoOnnxFormError(Exception):
    """This use of an op has none. The message completes "it has no ONNX form ..."."""


def spells(*kinds: type[Op]) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        SPELLINGS.update(dict.fromkeys(kinds, function))
        return function

    return register
