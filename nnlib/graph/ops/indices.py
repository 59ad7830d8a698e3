"""Ops that take or give positions."""

from collections.abc import Sequence

from nnlib.common.dtypes import DType
from nnlib.common.shapes import Shape, show_shape
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import Family, Op
from nnlib.graph.shape_rules import axis_of, count, replaced, unify
from nnlib.graph.tensors import Tensor

_MAX_DEPTH = 2**24


class Embedding(Op):
    operands = needs = ("indices", "table")
    fixed = labels = any_type = ("indices",)
    family = Family.DENSE
    moves = True

    def infer(self, *shapes: Shape) -> list[Shape]:
        indices, (_, width) = shapes
        return [(*indices, width)]


class Gather(Op):
    operands = needs = ("x", "indices")
    fixed = labels = any_type = ("indices",)
    family = Family.SHAPE
    moves = True

    axis: int = DEFAULT
    batch_axes: int = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        x, indices = shapes
        axis = axis_of(x, self.axis)
        if not 0 <= self.batch_axes <= min(axis, len(indices)):
            raise ValueError(f"batch_axes is {self.batch_axes}, but must be from 0 to {min(axis, len(indices))}")
        shared = unify(x[: self.batch_axes], indices[: self.batch_axes])
        return [shared + x[self.batch_axes : axis] + indices[self.batch_axes :] + x[axis + 1 :]]

    def mixes_samples(self, *operands: Tensor) -> bool:
        x, indices = operands
        if self.batch_axes:
            return x.batched != indices.batched
        indices_come_first = self.axis % x.rank == 0
        return x.batched if indices_come_first else indices.batched


class OneHot(Op):
    operands = fixed = labels = any_type = ("indices",)

    depth: int

    def infer(self, *shapes: Shape) -> list[Shape]:
        if not 0 < self.depth <= _MAX_DEPTH:
            raise ValueError(f"its depth is {self.depth}, but must be from 1 to {_MAX_DEPTH}")
        return [(*shapes[0], self.depth)]


class TopK(Op):
    fixed = any_type = ("x",)

    k: int = DEFAULT
    axis: int = DEFAULT
    last_wins: bool = DEFAULT
    integers: bool = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        (x,) = shapes
        if not 0 < self.k <= (x[axis_of(x, self.axis)] or self.k):
            raise ValueError(f"it takes the best {self.k} along axis {self.axis} of {show_shape(x)}")
        return [replaced(x, self.axis, self.k)]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return self.axis % operands[0].rank == 0

    def result_type(self, operand_type: DType) -> DType:
        return DType.INTEGER if self.integers else DType.FLOAT

    def other_operations(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return count(operands[0])
