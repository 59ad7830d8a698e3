"""What the source's types would be. Here every value is float32, so they are read off the ops that made a tensor."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from nnlib.common.shapes import Shape
from nnlib.graph import ops
from nnlib.graph.core import Graph, Node, Op, Param, Tensor
from nnlib.graph.ops.arithmetic import Broadcasting
from nnlib.graph.ops.spatial import Spatial
from translator.common.errors import TranslationError
from translator.keras.bare.arguments import applied, tensor
from translator.keras.lowering.table import Analysis, Call

_Types: TypeAlias = frozenset[str] | None
"""None is a float. A constant of whole numbers has no type of its own, and takes that of the other operand."""

WIDE_INTEGERS = ("int32", "int64")
TRUNCATE = ops.Rounded("inward")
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


def typed_operands(node: Node) -> list[Tensor]:
    """Return the operands from which an op that keeps a type takes it."""
    return [operand for name, operand in node.named_operands() if operand and name not in ("condition", "like")]


def _makes_integers(op: Op) -> bool:
    return op == TRUNCATE or isinstance(op, ops.TopK)


def _keeps_integers(op: Op) -> bool:
    if isinstance(op, ops.Rescale):
        return op.scale % 1 == op.shift % 1 == 0
    return isinstance(op, _KEEPING_INTEGERS) and not _makes_integers(op)


def _types_of_source(x: Tensor) -> _Types:
    if isinstance(x, Param):
        return frozenset() if not x.learned and np.array_equal(x.value, np.trunc(x.value)) else None
    return frozenset([x.dtype]) if isinstance(x, IntegerInput) else None


def _types_of_results(node: Node, types_of: Callable[[Tensor], _Types], _: int) -> list[_Types]:
    types: _Types = frozenset(["int32"]) if _makes_integers(node.op) else None
    if _keeps_integers(node.op) and None not in (given := list(map(types_of, typed_operands(node)))):
        types = frozenset(name for each in given for name in each or ())
    return [types] * len(node.results)


_types = Analysis(_types_of_source, _types_of_results)
_is_rounded = Analysis(lambda x: False, lambda node, *_: [_makes_integers(node.op)] * len(node.results))


def integer_types(call: Call, x: Tensor) -> frozenset[str]:
    """Return the integer types from which alone `x` is computed, if it may still have one. No weight is behind it."""
    return _types(call, x) or frozenset()


def integer_types_in(graph: Graph, casting: Collection[Node]) -> dict[Tensor, frozenset[str]]:
    """As `integer_types`, for all tensors of a finished graph. The nodes `casting` are known to give floats."""
    types = {x: _types_of_source(x) for x in (*graph.inputs.values(), *graph.params)}
    for node in graph.nodes:
        found = [None] * len(node.results) if node in casting else _types_of_results(node, types.__getitem__, 0)
        types.update(zip(node.results, found, strict=True))
    return {x: each or frozenset() for x, each in types.items()}


def without_overflow(call: Call, y: Tensor) -> Tensor:
    """Return a result of arithmetic, unless the source computes it in a type that wraps around early."""
    if (types := integer_types(call, y)) and not types.intersection(WIDE_INTEGERS):
        raise TranslationError(f"it computes in {min(types)}, whose overflow is not implemented. Cast to float32 first")
    return y


def as_integers(call: Call, x: Tensor) -> Tensor:
    return x if _is_rounded(call, x) else call.apply(TRUNCATE, x)


def as_floats(call: Call, x: Tensor) -> Tensor:
    """No gradient reaches integers, so an op that costs nothing can mark where they end."""
    return call.apply(ops.StopGradient(), x) if integer_types(call, x) else x


def _keeps_truth(op: Op) -> bool:
    return isinstance(op, (*_MOVING, ops.Maximum, ops.Minimum)) or (
        isinstance(op, ops.Reduce) and op.kind in ("max", "min")
    )


def _truth_of_source(x: Tensor) -> bool:
    return isinstance(x, Param) and not x.learned and bool(np.isin(x.value, (0, 1)).all())


def _truth_of_results(node: Node, is_truth: Callable[[Tensor], bool], _: int) -> list[bool]:
    truth = all(map(is_truth, typed_operands(node))) if _keeps_truth(node.op) else isinstance(node.op, ops.Compare)
    return [truth] * len(node.results)


_is_truth = Analysis(_truth_of_source, _truth_of_results)


def as_truth(call: Call, argument: Any) -> Tensor:
    """Return 1 for all but zero."""
    x = tensor(call, argument)
    return x if _is_truth(call, x) else applied(call, ops.Compare("!="), x)
