"""Ops that take or give positions."""

from dataclasses import dataclass

from nnlib.common.shapes import Shape, show_shape
from nnlib.graph.core import Op, Tensor
from nnlib.graph.shape_rules import axis_of, replaced

_MOST_ROWS = 2**24


class Embedding(Op):
    operands = needs = ("indices", "table")
    fixed = labels = ("indices",)

    def infer(self, *shapes: Shape) -> list[Shape]:
        indices, (rows, width) = shapes
        if (rows or 0) > _MOST_ROWS:
            raise ValueError(f"it has {rows} rows, and float32 counts only to {_MOST_ROWS}")
        return [(*indices, width)]


@dataclass(frozen=True)
class OneHot(Op):
    operands = fixed = labels = ("indices",)

    depth: int

    def infer(self, *shapes: Shape) -> list[Shape]:
        if not 0 < self.depth <= _MOST_ROWS:
            raise ValueError(f"its depth is {self.depth}, but must be from 1 to {_MOST_ROWS}")
        return [(*shapes[0], self.depth)]


@dataclass(frozen=True)
class TopK(Op):
    fixed = ("x",)

    k: int = 1
    axis: int = -1
    last_wins: bool = False

    def infer(self, *shapes: Shape) -> list[Shape]:
        (x,) = shapes
        if not 0 < self.k <= (x[axis_of(x, self.axis)] or self.k):
            raise ValueError(f"it takes the best {self.k} along axis {self.axis} of {show_shape(x)}")
        return [replaced(x, self.axis, self.k)]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return self.axis % operands[0].rank == 0
