"""The tensors of an ONNX graph under construction, with operators so that a formula reads as one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import NodeProto, helper

from nnlib.common import Array, Shape
from nnlib.graph import UniqueNames

BOOL, FLOAT, INTEGER = np.dtype(bool), np.dtype("float32"), np.dtype("int64")
_RESULT_TYPES = {
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"), BOOL),
    **dict.fromkeys(("ArgMax", "Shape"), INTEGER),
}
_END = 2**62


@dataclass
class NodeList:
    """The nodes of a graph, or of a loop's body, which shares the names and the constants of its graph."""

    names: UniqueNames
    constants: dict[str, Array] = field(default_factory=dict)
    defaults: dict[str, Array] = field(default_factory=dict)
    """Of the inputs that a caller may leave out."""
    nodes: list[NodeProto] = field(default_factory=list)
    layer: str = ""
    """What new nodes are named after."""

    def constant(self, values: Any, dtype: DTypeLike, name: str = "") -> "Wire":
        array = np.asarray(values, dtype)
        unique = self.names.take(name or f"{self.layer}/constant")
        self.constants[unique] = array
        return Wire(self, unique, array.dtype, array.shape)

    def add(self, kind: str, inputs: Sequence["Wire | None"], count: int, **attributes: Any) -> list[str]:
        outputs = [self.names.take(f"{self.layer}/{kind}") for _ in range(count)]
        self.nodes.append(
            helper.make_node(kind, [x.name if x else "" for x in inputs], outputs, outputs[0], **attributes)
        )
        return outputs


@dataclass(frozen=True)
class Wire:
    """One named tensor."""

    owner: NodeList
    name: str
    dtype: np.dtype[Any]
    known_shape: Shape | None = None
    """That of an op's operand or of a constant. What a formula makes of them has none."""

    @property
    def shape(self) -> Shape:
        assert self.known_shape is not None
        return self.known_shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def array(self) -> Array | None:
        """Its values, if it is a constant."""
        return self.owner.constants.get(self.name)

    def like(self, other: Any) -> "Wire":
        """Return a number or an array as a constant of this type."""
        return other if isinstance(other, Wire) else self.owner.constant(other, self.dtype)

    def integers(self, values: Any) -> "Wire":
        return self.owner.constant(values, INTEGER)

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Wire":
        """Apply an ONNX operator to this and further inputs. None leaves one out."""
        (name,) = self.owner.add(kind, [self, *(x if x is None else self.like(x) for x in others)], 1, **attributes)
        return Wire(self.owner, name, _RESULT_TYPES.get(kind, self.dtype))

    def cast(self, dtype: np.dtype[Any]) -> "Wire":
        if dtype == self.dtype:
            return self
        result = self.op("Cast", to=helper.np_dtype_to_tensor_dtype(dtype))
        return Wire(self.owner, result.name, dtype, self.known_shape)

    def where(self, yes: Any, no: Any) -> "Wire":
        """Choose by this condition. At least one of the two is a Wire."""
        typed = yes if isinstance(yes, Wire) else no
        return Wire(self.owner, self.op("Where", typed.like(yes), typed.like(no)).name, typed.dtype)

    def is_true(self) -> "Wire":
        """The layers hold truth as 1 and 0."""
        return self.cast(BOOL)

    def reshape(self, sizes: Sequence[int]) -> "Wire":
        """0 copies a size, and -1 takes what is left."""
        if self.array is not None:
            return self._derive(self.array.reshape([size or self.shape[i] or 0 for i, size in enumerate(sizes)]))
        return self.op("Reshape", self.integers(sizes))

    def transpose(self, axes: Sequence[int]) -> "Wire":
        if list(axes) == sorted(axes):
            return self
        if self.array is not None:
            return self._derive(self.array.transpose(axes))
        result = self.op("Transpose", perm=list(axes))
        return result.with_shape(self.known_shape and tuple(self.shape[axis] for axis in axes))

    def unsqueeze(self, *axes: int) -> "Wire":
        if not axes:
            return self
        if self.array is not None:
            return self._derive(np.expand_dims(self.array, axes))
        return self.op("Unsqueeze", self.integers(axes))

    def squeeze(self, *axes: int) -> "Wire":
        return self.op("Squeeze", self.integers(axes))

    def slice(self, axis: int, start: int | None = None, stop: int | None = None, step: int = 1) -> "Wire":
        first, last = (0, _END) if step > 0 else (-1, -_END)
        bounds = first if start is None else start, last if stop is None else stop, axis, step
        return self.op("Slice", *(self.integers([bound]) for bound in bounds))

    def split(self, axis: int, parts: int | Sequence[int]) -> list["Wire"]:
        """Cut into so many equal parts, or into parts of these sizes."""
        inputs, count = ([self], parts) if isinstance(parts, int) else ([self, self.integers(parts)], len(parts))
        return [Wire(self.owner, name, self.dtype) for name in self.owner.add("Split", inputs, count, axis=axis)]

    def reduce(self, kind: str, axes: Sequence[int], keepdims: bool = True) -> "Wire":
        if kind == "Sum":
            return self.op("ReduceSum", self.integers(axes), keepdims=int(keepdims))
        return self.op(f"Reduce{kind}", axes=list(axes), keepdims=int(keepdims))

    def size(self, axis: int) -> "Wire":
        """Return an axis's size as a vector of one integer."""
        known = self.known_shape and self.shape[axis]
        return self.integers([known]) if known else self.op("Shape").op("Gather", self.integers([axis]))

    def arange(self) -> "Wire":
        """Return the integers below this vector of one."""
        return self.integers(0).op("Range", self.reshape([]), 1)

    def with_shape(self, shape: Shape | None) -> "Wire":
        return Wire(self.owner, self.name, self.dtype, shape)

    def _derive(self, array: Array) -> "Wire":
        return self.owner.constant(array, self.dtype, self.name)

    def __add__(self, other: Any) -> "Wire":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Wire":
        return self.op("Sub", other)

    def __rsub__(self, other: Any) -> "Wire":
        return self.like(other).op("Sub", self)

    def __mul__(self, other: Any) -> "Wire":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Wire":
        return self.op("Div", other)

    def __neg__(self) -> "Wire":
        return self.op("Neg")

    def __gt__(self, other: Any) -> "Wire":
        return self.op("Greater", other)

    def __ge__(self, other: Any) -> "Wire":
        return self.op("GreaterOrEqual", other)

    def __lt__(self, other: Any) -> "Wire":
        return self.op("Less", other)


def join(values: Sequence[Wire], axis: int = 0) -> Wire:
    return values[0].op("Concat", *values[1:], axis=axis) if len(values) > 1 else values[0]
