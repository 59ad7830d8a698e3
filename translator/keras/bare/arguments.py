"""Validates a bare op's arguments, and converts them to tensors, numbers and axes."""

import math
from typing import Any, TypeGuard

from nnlib.common import DType
from nnlib.graph import Op, Tensor, axis_of, ops
from translator.common.errors import TranslationError
from translator.common.floats import as_attribute
from translator.keras.bare.free_sizes import FreeSize, Size
from translator.keras.config.nodes import find_leaves
from translator.keras.lowering.table import Call


def are_constant(*arguments: Any) -> bool:
    return not find_leaves(Tensor, list(arguments))


def is_number(argument: Any) -> TypeGuard[float]:
    """Whether it is a finite number, which an op can hold as an attribute."""
    return isinstance(argument, int | float) and math.isfinite(argument)


def as_list(argument: Any) -> list[Any]:
    return argument if isinstance(argument, list) else [argument]


def argument_error(name: str, argument: Any, expected: str = "fixed") -> TranslationError:
    """Return the error for an argument that is not what the op needs."""
    if find_leaves(FreeSize, argument):
        return TranslationError(
            f"{name} depends on a free size in a way that is not implemented. Unless that is the batch size, give it "
            "with --input-shape"
        )
    shown = f"{argument!r:.80}" if are_constant(argument) else "computed from the input"
    return TranslationError(f"{name} is {shown}, but must be {expected}")


def as_tensor(call: Call, argument: Any) -> Tensor:
    if not isinstance(argument, Tensor) and (find_leaves(FreeSize, argument) or not are_constant(argument)):
        raise argument_error("an operand", argument, "one tensor or one constant")
    return call.tensor(argument)


def apply_op(call: Call, op: Op, *arguments: Any) -> Tensor:
    """Add an op on arguments that are tensors or constants."""
    return call.apply(op, *(as_tensor(call, argument) for argument in arguments))


def as_boolean(call: Call, argument: Any) -> Tensor:
    """Return the argument as a boolean tensor, which is true wherever it is not zero."""
    x = as_tensor(call, argument)
    return x if x.dtype is DType.BOOLEAN else call.apply(ops.Compare("!="), x)


def read_number(name: str, argument: Any) -> float:
    if not is_number(argument):
        raise argument_error(name, argument, "a finite number")
    return as_attribute(name, argument)


def read_integer(name: str, argument: Any) -> int:
    if type(argument) is not int:
        raise argument_error(name, argument, "a whole number")
    return argument


def read_integers(name: str, argument: Any) -> list[int]:
    return [read_integer(name, item) for item in as_list(argument)]


def read_sizes(name: str, argument: Any) -> list[Size]:
    return [item if isinstance(item, FreeSize) else read_integer(name, item) for item in as_list(argument)]


def read_axis(rank: int, axis: Any) -> int:
    """Return one axis, counted from the front."""
    if not -rank <= read_integer("axis", axis) < rank:
        raise argument_error("axis", axis, f"one of {rank} axes")
    return int(axis % rank)


def read_axes(x: Tensor, axes: Any) -> list[int]:
    """Return several axes in rising order. None means all."""
    return (
        list(range(x.rank))
        if axes is None
        else sorted({axis_of(x.shape, axis) for axis in read_integers("axis", axes)})
    )
