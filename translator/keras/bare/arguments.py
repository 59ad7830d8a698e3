"""Reading a bare op's arguments."""

import math
from typing import Any, TypeGuard

from nnlib.common import DType
from nnlib.graph import Op, Tensor, axis_of, ops
from translator.common.errors import TranslationError
from translator.common.floats import as_attribute
from translator.keras.bare.sizes import Free, Size
from translator.keras.config.nodes import found
from translator.keras.lowering.table import Call


def are_constant(*arguments: Any) -> bool:
    return not found(Tensor, list(arguments))


def is_number(argument: Any) -> TypeGuard[float]:
    """Whether it is a finite number, which an op can hold as an attribute."""
    return isinstance(argument, int | float) and math.isfinite(argument)


def as_list(argument: Any) -> list[Any]:
    return argument if isinstance(argument, list) else [argument]


def refusal(name: str, argument: Any, expected: str = "fixed") -> TranslationError:
    if found(Free, argument):
        return TranslationError(
            f"{name} depends on a free size in a way that is not implemented. Unless that is the batch size, give it "
            "with --input-shape"
        )
    shown = f"{argument!r:.80}" if are_constant(argument) else "computed from the input"
    return TranslationError(f"{name} is {shown}, but must be {expected}")


def tensor(call: Call, argument: Any) -> Tensor:
    if not isinstance(argument, Tensor) and (found(Free, argument) or not are_constant(argument)):
        raise refusal("an operand", argument, "one tensor or one constant")
    return call.tensor(argument)


def applied(call: Call, op: Op, *arguments: Any) -> Tensor:
    return call.apply(op, *(tensor(call, argument) for argument in arguments))


def as_truth(call: Call, argument: Any) -> Tensor:
    """Return true for all but zero."""
    x = tensor(call, argument)
    return x if x.dtype is DType.BOOLEAN else call.apply(ops.Compare("!="), x)


def number(name: str, argument: Any) -> float:
    if not is_number(argument):
        raise refusal(name, argument, "a finite number")
    return as_attribute(name, argument)


def integer(name: str, argument: Any) -> int:
    if type(argument) is not int:
        raise refusal(name, argument, "a whole number")
    return argument


def integers(name: str, argument: Any) -> list[int]:
    return [integer(name, item) for item in as_list(argument)]


def sizes(name: str, argument: Any) -> list[Size]:
    return [item if isinstance(item, Free) else integer(name, item) for item in as_list(argument)]


def axis_in(rank: int, axis: Any) -> int:
    """Return one axis, counted from the front."""
    if not -rank <= integer("axis", axis) < rank:
        raise refusal("axis", axis, f"one of {rank} axes")
    return int(axis % rank)


def axes_in(x: Tensor, axes: Any) -> list[int]:
    """Return several axes in rising order. None means all."""
    return list(range(x.rank)) if axes is None else sorted({axis_of(x.shape, axis) for axis in integers("axis", axes)})
