"""The table from each op to the function that spells it in ONNX."""

from collections.abc import Callable
from typing import Any, TypeVar

from nnlib.graph import Op

Spelling = Callable[..., Any]
"""Takes the op and a Wire or None for each operand, and returns a Wire or a list of them."""

_Function = TypeVar("_Function", bound=Spelling)
SPELLINGS: dict[type[Op], Spelling] = {}
OPSET = 17
"""The first with LayerNormalization."""
LATER_OPSETS: dict[type[Op], int] = {}
"""For the ops whose spelling needs a later one. Only a model that has such an op asks more of its runtime."""


class NoOnnxFormError(Exception):
    """This use of an op has none. The message completes "it has no ONNX form ..."."""


def spells(*kinds: type[Op], opset: int = OPSET) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        SPELLINGS.update(dict.fromkeys(kinds, function))
        if opset > OPSET:
            LATER_OPSETS.update(dict.fromkeys(kinds, opset))
        return function

    return register
