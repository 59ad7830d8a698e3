"""Validates a bare op's arguments, and converts them to tensors, numbers and axes."""

import math
from typing import Any, TypeGuard

from nnlib.common import DType
from nnlib.graph import Op, Param, Tensor, axis_of, ops
from translator.common import limits
from translator.common.errors import TranslationError
from translator.common.floats import as_attribute
from translator.keras.bare.folding import are_constant
from translator.keras.bare.free_sizes import FreeSize, Size, assign_size, find_axis, number_types, to_object_array
from translator.keras.config.nodes import find_leaves
from translator.keras.lowering.table import Call, insert_axes


def is_number(argument: Any) -> TypeGuard[float]:
    """Whether it is a finite number, which an op can hold as an attribute."""
    return isinstance(argument, int | float) and math.isfinite(argument)


def is_complex(argument: Any) -> bool:
    return isinstance(argument, dict) and argument.keys() == {"real", "imaginary"}


def _check_real(argument: Any) -> None:
    if is_complex(argument):
        raise TranslationError("on complex numbers, only abs, real and imag are implemented")


def holds_integers(argument: Any) -> bool:
    if isinstance(argument, Tensor):
        return argument.dtype is DType.INTEGER
    return number_types(argument) <= {int}


def rank_of(argument: Any) -> int:
    _check_real(argument)
    return argument.rank if isinstance(argument, Tensor) else int(to_object_array(argument).ndim)


def as_list(argument: Any) -> list[Any]:
    return argument if isinstance(argument, list) else [argument]


def argument_error(name: str, argument: Any, expected: str = "fixed") -> TranslationError:
    """Return the error for an argument that is not what the op needs."""
    computed = [x for x in find_leaves(Tensor, argument) if not isinstance(x, Param)]
    if find_leaves(FreeSize, argument) or any(x.dtype is DType.INTEGER and not x.batched for x in computed):
        return TranslationError(
            f"{name} depends on a free size in a way that is not implemented. Unless that is the batch size, give it "
            "with --input-shape"
        )
    shown = f"{argument!r:.80}" if are_constant(argument) else "computed from the input"
    return TranslationError(f"{name} is {shown}, but must be {expected}")


def as_tensor(call: Call, argument: Any) -> Tensor:
    """Return an argument as a tensor. Free sizes in it are then computed at run time."""
    _check_real(argument)
    if isinstance(argument, FreeSize):
        return _compute_size(call, argument, {})
    if isinstance(argument, Tensor) or not (find_leaves(FreeSize, argument) or find_leaves(Tensor, argument)):
        return call.tensor(argument)
    if not isinstance(argument, list) or len(argument) > limits.AXES:
        raise argument_error("an operand", argument, "one tensor or one constant")
    rows = [insert_axes(call, as_tensor(call, item), 0) for item in argument]
    return call.apply(ops.Concat(0), *rows) if len(rows) > 1 else rows[0]


def _compute_size(call: Call, size: FreeSize, computed: dict[int, Tensor]) -> Tensor:
    """Return a free size as a tensor of no axes. `computed` has the parts of its formula so far, by identity."""
    if id(size) in computed:
        return computed[id(size)]
    if source := find_axis(call, size):
        like, axis = source
        computed[id(size)] = call.apply(ops.AxisSize(axis), like)
    elif size.formula:
        operands = [_compute_size(call, n, computed) if isinstance(n, FreeSize) else n for n in size.formula.operands]
        computed[id(size)] = size.formula.lower(call, *operands)
    else:
        raise argument_error("an operand", size)
    return computed[id(size)]


def count_up_to(call: Call, size: FreeSize) -> Tensor:
    """Return the integers from 0 to `size` - 1."""
    return assign_size(call, call.apply(ops.Arange(), as_tensor(call, size)), 0, size)


def as_axis(call: Call, size: FreeSize) -> tuple[Tensor, int]:
    """Return a tensor and its axis that have this size, and make one if there is none."""
    return find_axis(call, size) or (count_up_to(call, size), 0)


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


def read_axes(x: Any, axes: Any) -> list[int]:
    """Return several axes of a tensor or a constant in rising order. None means all."""
    _check_real(x)
    shape = x.shape if isinstance(x, Tensor) else to_object_array(x).shape
    if axes is None:
        return list(range(len(shape)))
    return sorted({axis_of(shape, axis) for axis in read_integers("axis", axes)})
