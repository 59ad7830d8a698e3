"""Tracks Keras's integer types, and guards against overflow.

The graph computes in int64, so arithmetic that Keras does in a narrower type must stay within that type's range.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nnlib.common import DType, Shape
from nnlib.graph import Node, Param, Tensor, ops
from nnlib.layers.casts import INTEGER_TYPES
from translator.common.errors import TranslationError
from translator.keras.lowering.table import Call

_WIDE = ("int32", "int64")
_OTHER_TYPES = {"bool": DType.BOOLEAN, "string": DType.STRING}


class IntegerTypes:
    """The source's type of each integer tensor that passes between layers. A constant has none."""

    def __init__(self, known: dict[Tensor, str] | None = None) -> None:
        self.types = {} if known is None else known

    def make_input(self, name: str, shape: Shape, saved_type: Any) -> Tensor:
        """Return a model's input, of the type that its config states."""
        if saved_type in (*INTEGER_TYPES, "int64"):
            tensor = Tensor(name, shape, dtype=DType.INTEGER)
            self.types[tensor] = saved_type
            return tensor
        return Tensor(name, shape, dtype=_OTHER_TYPES.get(str(saved_type), DType.FLOAT))

    def find_narrow(self, tensors: Mapping[str, Tensor]) -> dict[str, str]:
        """Return the types of those that are integers other than int64."""
        return {name: self.types[x] for name, x in tensors.items() if self.types.get(x, "int64") != "int64"}

    def guard(self, call: Call, arguments: Iterable[Any], nodes: Sequence[Node], y: Any, is_bare: bool) -> Any:
        """Record the type of a call's result, and return it, with a range check if `nodes` can overflow."""
        if not isinstance(y, Tensor) or y.dtype is not DType.INTEGER:
            return y
        given = [self.types[x] for x in arguments if x in self.types]
        widest = max(given, key=lambda name: np.iinfo(name).max, default=None)
        result_type = call.integer_type or widest or _default_type(y, nodes)
        if not result_type:
            return y
        # A cast checks its own result.
        if nodes and isinstance(nodes[-1].op, ops.CheckRange) and y in nodes[-1].results:
            self.types[y] = result_type
            return y
        overflows = any(node.op.can_overflow and node.results[0].dtype is DType.INTEGER for node in nodes)
        if overflows and is_bare and result_type not in _WIDE:
            raise TranslationError(
                f"it computes in {result_type}, whose overflow is not implemented. Cast to float32 first"
            )
        narrows = y in self.types and not np.can_cast(self.types[y], result_type)
        if result_type != "int64" and (overflows or narrows):
            y = call.apply(ops.CheckRange(result_type), call.name_part("unchecked", y) if overflows else y)
        elif self.types.get(y, result_type) != result_type:  # later layers may read it in either type
            y = call.apply(ops.ToInteger(), y)
        self.types[y] = result_type
        return y


def _default_type(y: Tensor, nodes: Sequence[Node]) -> str | None:
    """Return the type of integers that come from booleans and constants alone: int32, unless a constant needs more."""
    if isinstance(y, Param):
        return None
    operands = (x for node in nodes for x in node.present)
    constants = [x.value for x in operands if isinstance(x, Param) and x.dtype is DType.INTEGER]
    return "int32" if all(np.array_equal(value, value.astype("int32")) for value in constants) else "int64"
