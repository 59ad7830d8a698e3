"""Defines a library's function as a bare op, by its signature.

A signature lists the parameters in their real order, as in `x / axis=-1 dim>axis`. Those before the slash go to the op
by position, and the others by name. `a|b` is a parameter that versions name differently, `a>b` one that the op calls
`b`, and `a=1` one whose default is not the op's. Other keywords go on as they are, and the op refuses those it lacks.
"""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nnlib.graph import Tensor
from translator.keras.bare import BARE_OPS, Dialect
from translator.keras.lambdas.evaluation.context import Evaluator
from translator.keras.lambdas.evaluation.values import TensorValue, TopValues

_SEVERAL_RESULTS = ("moments", "split", "unstack")
_REDUCTIONS = ("all", "any", "logsumexp", "max", "mean", "min", "prod", "std", "sum", "variance")


@dataclass(frozen=True)
class Forwarding:
    """A function that hands its arguments to a bare op."""

    dialect: Dialect
    spelling: str
    signature: str

    def __call__(self, evaluator: Evaluator, /, *positional: Any, **keywords: Any) -> Any:
        operands, options = self._bind(positional, keywords)
        op = BARE_OPS[self.dialect, self.spelling].op
        if op in _REDUCTIONS and _reduces_a_list(operands[0], options):
            # Stacked in front, as the source has it, the batch would not be the first axis.
            operands[0] = evaluator.tf("stack", operands[0], axis=1)
            options["axis"] = 1
        results = evaluator.apply(self.dialect, self.spelling, operands, options)
        if op == "top_k":
            return TopValues(results)
        return results if op in _SEVERAL_RESULTS else results[0]

    def _bind(self, positional: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        by_position, _, by_name = self.signature.partition("/")
        parameters = [*by_position.split(), *by_name.split()]
        if len(positional) > len(parameters):
            raise TypeError(f"only {len(parameters)} are read by position")
        bound = {}
        for position, parameter in enumerate(parameters):
            declaration, _, default = parameter.partition("=")
            spellings, _, target = declaration.partition(">")
            names = spellings.split("|")
            given = [*positional[position : position + 1], *(keywords.pop(name) for name in names if name in keywords)]
            if given or default:
                bound[target or names[0]] = given[0] if given else ast.literal_eval(default)
        operands = [bound.pop(parameter.split("|")[0]) for parameter in by_position.split()]
        return operands, bound | keywords


def _reduces_a_list(x: Any, options: dict[str, Any]) -> bool:
    """Whether it combines a list of tensors element by element, as `K.mean(outputs, axis=0)` does."""
    is_list = isinstance(x, list | tuple) and all(isinstance(item, TensorValue) for item in x)
    keeps_axis = options.get("keepdims") or options.get("keep_dims")
    has_samples = is_list and all(isinstance(item.value, Tensor) and item.value.batched for item in x)
    return has_samples and options.get("axis") == 0 and not keeps_axis


def to_function(spelling: str, signature: str = "x /") -> Callable[..., Any]:
    return Forwarding(Dialect.FUNCTION, spelling, signature)


def to_keras_op(spelling: str, signature: str = "x /") -> Callable[..., Any]:
    return Forwarding(Dialect.KERAS, spelling, signature)
