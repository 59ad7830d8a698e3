"""The tensors of an ONNX graph under construction, with operators so that a formula reads as one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import NodeProto, helper

from nnlib.common import EXACT_IN_DOUBLE, Array, Shape
from nnlib.graph import UniqueNames

BOOL, FLOAT, INTEGER = np.dtype(bool), np.dtype("float32"), np.dtype("int64")
DOUBLE, STRING, UNSIGNED = np.dtype("float64"), np.dtype(object), np.dtype("uint64")
_RESULT_TYPES = {
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"), BOOL),
    **dict.fromkeys(("ArgMax", "NonMaxSuppression", "Shape"), INTEGER),
}
_END = 2**62
_AXES_AS_INPUT = 18
"""From this opset on, every reduction takes its axes as an input, and Split must be told its parts."""


@dataclass
class NodeList:
    """The nodes of a graph, or of a loop's body, which shares the names and the constants of its graph."""

    names: UniqueNames
    opset: int
    constants: dict[str, Array] = field(default_factory=dict)
    defaults: dict[str, Array] = field(default_factory=dict)
    """Of the inputs that a caller may leave out."""
    nodes: list[NodeProto] = field(default_factory=list)
    transposes: dict[str, "tuple[Wire, Sequence[int]]"] = field(default_factory=dict)
    """For each transposed tensor, its source and the axes. A second transpose starts from there."""
    layer: str = ""
    """What new nodes are named after."""

    def constant(self, values: Any, dtype: DTypeLike, name: str = "") -> "Wire":
        array = np.asarray(values, dtype)
        unique = self.names.take(name or f"{self.layer}/constant")
        self.constants[unique] = array
        return Wire(self, unique, array.dtype, array.shape)

    def add(
        self, kind: str, inputs: Sequence["Wire | None"], count: int, label: str = "", **attributes: Any
    ) -> list[str]:
        outputs = [self.names.take(f"{self.layer}/{label or kind}") for _ in range(count)]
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

    def provided(self, holds: "Wire", fault: str) -> "Wire":
        """Return these numbers, but make the run fail unless all of `holds` is true.

        ONNX has no assertion. An index out of range is an error, though, and the runtime's message names the node.
        """
        violations = (~holds).cast(INTEGER).op("ReduceSum", keepdims=0)
        zero = self.like([0]).op("Gather", violations, label=fault)
        return (self + zero).with_shape(self.known_shape)

    def provided_exact(self, integers: "Wire") -> "Wire":
        """Return these numbers, but make the run fail if a double cannot hold one of `integers`."""
        return self.provided((integers < EXACT_IN_DOUBLE) & (integers > -EXACT_IN_DOUBLE), "an integer is beyond 2^53")

    def _as_shape(self, sizes: Sequence["Wire | int"]) -> "Wire":
        """Return a constant where the sizes allow that, since not every runtime computes shapes."""
        parts = [size if isinstance(size, Wire) else self.integers([size]) for size in sizes]
        known = [part.array[0] for part in parts if part.array is not None]
        return self.integers(known) if len(known) == len(parts) else join(parts)

    def reshape(self, sizes: Sequence["Wire | int"]) -> "Wire":
        """0 copies a size, and -1 takes what is left."""
        shape = self._as_shape(sizes)
        if self.array is not None and shape.array is not None:
            return self._derive(self.array.reshape([size or self.shape[i] or 0 for i, size in enumerate(shape.array)]))
        return self.op("Reshape", shape)

    def expand(self, sizes: Sequence["Wire | int"]) -> "Wire":
        return self.op("Expand", self._as_shape(sizes))

    def full_like(self, value: Any) -> "Wire":
        return self.like(value).op("Expand", self.op("Shape"))

    def take(self, indices: Any, axis: int = 0) -> "Wire":
        return self.op("Gather", indices if isinstance(indices, Wire) else self.integers(indices), axis=axis)

    def transpose(self, axes: Sequence[int]) -> "Wire":
        if list(axes) == sorted(axes):
            return self
        if self.array is not None:
            return self._derive(self.array.transpose(axes))
        if self.name in self.owner.transposes:
            source, first = self.owner.transposes[self.name]
            result = source.transpose([first[axis] for axis in axes])
        else:
            result = self.op("Transpose", perm=list(axes))
            self.owner.transposes[result.name] = self, axes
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
        if not isinstance(parts, int):
            names = self.owner.add("Split", [self, self.integers(parts)], len(parts), axis=axis)
        elif self.owner.opset < _AXES_AS_INPUT:
            names = self.owner.add("Split", [self], parts, axis=axis)
        else:  # `num_outputs` would accept a shorter last part
            names = self.owner.add("Split", [self, (self.size(axis) / parts).expand([parts])], parts, axis=axis)
        return [Wire(self.owner, name, self.dtype) for name in names]

    def reduce(self, kind: str, axes: Sequence[int], keepdims: bool = True) -> "Wire":
        if not axes:  # which ONNX would read as all of them
            return self
        if kind == "Sum" or self.owner.opset >= _AXES_AS_INPUT:
            return self.op(f"Reduce{kind}", self.integers(axes), keepdims=int(keepdims))
        return self.op(f"Reduce{kind}", axes=list(axes), keepdims=int(keepdims))

    def size(self, axis: int) -> "Wire":
        """Return an axis's size as a vector of one integer."""
        known = self.known_shape and self.shape[axis]
        return self.integers([known]) if known else self.op("Shape").take([axis])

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

    def __le__(self, other: Any) -> "Wire":
        return self.op("LessOrEqual", other)

    def __and__(self, other: "Wire") -> "Wire":
        return self.op("And", other)

    def __or__(self, other: "Wire") -> "Wire":
        return self.op("Or", other)

    def __xor__(self, other: Any) -> "Wire":
        return self.op("Xor" if self.dtype == BOOL else "BitwiseXor", other)

    def __invert__(self) -> "Wire":
        return self.op("Not")

    def equals(self, other: Any) -> "Wire":
        return self.op("Equal", other)

    def clip(self, low: Any, high: Any) -> "Wire":
        return self.op("Max", low).op("Min", high)


def join(values: Sequence[Wire], axis: int = 0) -> Wire:
    return values[0].op("Concat", *values[1:], axis=axis) if len(values) > 1 else values[0]


def scan(
    step: Callable[[list[Wire], list[Wire]], list[Wire]],
    states: Sequence[Wire],
    sequences: Sequence[Wire],
    backwards: bool = False,
) -> list[Wire]:
    """Loop over the first axis of `sequences`. Return the last states, and then the steps' other results, stacked.

    `step` takes the states and an entry of each sequence. It returns the next states, and then any other results.
    """
    owner = sequences[0].owner
    formals = [Wire(owner, owner.names.take(f"{owner.layer}/step"), each.dtype) for each in (*states, *sequences)]
    outer_nodes = owner.nodes
    owner.nodes = []
    results = [each.op("Identity") for each in step(formals[: len(states)], formals[len(states) :])]
    inputs, outputs = (
        [helper.make_tensor_value_info(v.name, helper.np_dtype_to_tensor_dtype(v.dtype), None) for v in values]
        for values in (formals, results)
    )
    options = {"body": helper.make_graph(owner.nodes, f"{owner.layer}/body", inputs, outputs)}
    owner.nodes = outer_nodes
    if backwards:
        options["scan_input_directions"] = [1] * len(sequences)
        options["scan_output_directions"] = [1] * (len(results) - len(states))
    names = owner.add("Scan", [*states, *sequences], len(results), num_scan_inputs=len(sequences), **options)
    return [Wire(owner, name, result.dtype) for name, result in zip(names, results, strict=True)]
