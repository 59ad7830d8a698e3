"""What the source's types would be. Here every value is float32, so they are read off the ops that made a tensor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnlib.manifest import Shape
from translator.errors import TranslationError
from translator.graph import ops
from translator.graph.core import Op, Param, Tensor
from translator.graph.ops.arithmetic import Broadcasting
from translator.graph.ops.spatial import Spatial
from translator.keras.bare.arguments import applied, tensor
from translator.keras.lowering import Call

WIDE_INTEGERS = ("int32", "int64")
_TRUNCATE = ops.Rounded("inward")
_MOVING = (
    ops.Concat, ops.Flatten, ops.FoldSteps, ops.Reshape, ops.Split, ops.StridedSlice, ops.Tile, ops.Transpose,
    ops.UnfoldSteps, ops.Where,
)  # fmt: skip
_KEEPING_INTEGERS = (
    *_MOVING, Broadcasting, Spatial, ops.Absolute, ops.Clip, ops.Dot, ops.Matmul, ops.Power, ops.Reduce, ops.Relu,
    ops.Rounded,
)  # fmt: skip


@dataclass(eq=False, kw_only=True)
class IntegerInput(Tensor):
    dtype: str


def input_tensor(name: str, shape: Shape, dtype: Any) -> Tensor:
    """Return a model's input, with its declared type if that is an integer one."""
    return IntegerInput(name, shape, dtype=dtype) if isinstance(dtype, str) and "int" in dtype else Tensor(name, shape)


def _origins(call: Call, x: Tensor, keeps: Callable[[Op], bool]) -> list[Op | Tensor]:
    """Go back from `x` through the ops that keep a type. Return the other ops, inputs and parameters that are met."""
    wanted, origins = {x}, list[Op | Tensor]()
    for node in reversed(call.builder.nodes):
        if not wanted:
            break
        if wanted.intersection(node.results):
            wanted.difference_update(node.results)
            if keeps(node.op):
                wanted.update(t for name, t in node.named_operands() if t and name not in ("condition", "like"))
            else:
                origins.append(node.op)
    return [*origins, *wanted]


def _makes_integers(op: Op | Tensor) -> bool:
    return op == _TRUNCATE or isinstance(op, ops.TopK)


def _keeps_integers(op: Op) -> bool:
    if isinstance(op, ops.Rescale):
        return op.scale % 1 == op.shift % 1 == 0
    return isinstance(op, _KEEPING_INTEGERS) and not _makes_integers(op)


def _is_whole_constant(origin: Op | Tensor) -> bool:
    return isinstance(origin, Param) and not origin.learned and np.array_equal(origin.value, np.trunc(origin.value))


def integer_types(call: Call, x: Tensor) -> set[str]:
    """Return the integer types from which alone `x` is computed, if it may still have one. No weight is behind it."""
    origins = [origin for origin in _origins(call, x, _keeps_integers) if not _is_whole_constant(origin)]
    if not all(isinstance(origin, IntegerInput) or _makes_integers(origin) for origin in origins):
        return set()
    return {origin.dtype if isinstance(origin, IntegerInput) else "int32" for origin in origins}


def without_overflow(call: Call, y: Tensor) -> Tensor:
    """Return a result of arithmetic, unless the source computes it in a type that wraps around early."""
    if (types := integer_types(call, y)) and not types.intersection(WIDE_INTEGERS):
        raise TranslationError(f"it computes in {min(types)}, whose overflow is not implemented. Cast to float32 first")
    return y


def as_integers(call: Call, x: Tensor) -> Tensor:
    return x if all(map(_makes_integers, _origins(call, x, lambda op: False))) else call.apply(_TRUNCATE, x)


def as_floats(call: Call, x: Tensor) -> Tensor:
    """No gradient reaches integers, so an op that costs nothing can mark where they end."""
    return call.apply(ops.StopGradient(), x) if integer_types(call, x) else x


def _keeps_truth(op: Op) -> bool:
    return isinstance(op, (*_MOVING, ops.Maximum, ops.Minimum)) or (
        isinstance(op, ops.Reduce) and op.kind in ("max", "min")
    )


def _is_truth(origin: Op | Tensor) -> bool:
    if isinstance(origin, Param):
        return not origin.learned and bool(np.isin(origin.value, (0, 1)).all())
    return isinstance(origin, ops.Compare)


def is_truth(call: Call, x: Tensor) -> bool:
    return all(map(_is_truth, _origins(call, x, _keeps_truth)))


def as_truth(call: Call, argument: Any) -> Tensor:
    """Return 1 for all but zero."""
    x = tensor(call, argument)
    return x if is_truth(call, x) else applied(call, ops.Compare("!="), x)
