"""Losses and accuracy: one number for a whole batch."""

import math
from dataclasses import dataclass
from typing import ClassVar

from nnlib.common.shapes import Shape, show_shape
from nnlib.graph.core import Op, Tensor
from nnlib.graph.shape_rules import axis_of, count


def _check_cells(target: Shape, wanted: Shape) -> None:
    if None not in (found := count(target[1:]), needed := count(wanted[1:])) and found != needed:
        raise ValueError(f"its target is {show_shape(target)}, but must have the cells of {show_shape(wanted)}")


class LossOp(Op):
    """By default, of two operands of one size."""

    def infer(self, *shapes: Shape) -> list[Shape]:
        _check_cells(shapes[1], shapes[0])
        return [()]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return True


class SampleLabelled(LossOp):
    operands = needs = ("x", "labels")
    fixed: ClassVar[tuple[str, ...]] = ("labels",)
    labels = ("labels",)

    def infer(self, *shapes: Shape) -> list[Shape]:
        _check_cells(shapes[1], (None,))
        return [()]


@dataclass(frozen=True)
class PositionLabelled(SampleLabelled):
    axis: int = -1
    ignore_label: int | None = None

    def infer(self, *shapes: Shape) -> list[Shape]:
        x, axis = shapes[0], axis_of(shapes[0], self.axis)
        if axis == 0:
            raise ValueError("its axis is the batch, which is not implemented")
        _check_cells(shapes[1], x[:axis] + x[axis + 1 :])
        return [()]


@dataclass(frozen=True)
class SparseCategoricalCrossentropy(PositionLabelled):
    from_logits: bool = False
    ceiling: float = math.inf
    reduction: str = "mean"


@dataclass(frozen=True)
class Accuracy(PositionLabelled):
    fixed = ("x", "labels")

    top_k: int = 1


@dataclass(frozen=True)
class BinaryCrossentropy(LossOp):
    operands = needs = ("x", "target")
    fixed = labels = ("target",)

    from_logits: bool = False
    ignore_label: int | None = None
    reduction: str = "mean"


class NegativeLogLikelihood(SampleLabelled): ...


@dataclass(frozen=True)
class ClassHinge(SampleLabelled):
    squared: bool = False


class EuclideanLoss(LossOp):
    operands = needs = ("x", "target")


@dataclass(frozen=True)
class ContrastiveLoss(LossOp):
    operands = needs = ("a", "b", "similar")
    fixed = labels = ("similar",)

    margin: float = 1.0
    legacy: bool = False

    def infer(self, *shapes: Shape) -> list[Shape]:
        _check_cells(shapes[2], (None,))
        return super().infer(*shapes)
