"""Losses and accuracy: one number for a whole batch."""

from collections.abc import Sequence
from typing import ClassVar

from nnlib.common.shapes import Shape, show_shape
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import Op
from nnlib.graph.shape_rules import axis_of, count
from nnlib.graph.tensors import Tensor


def _check_target_size(target: Shape, wanted: Shape) -> None:
    cells = count(target[1:])
    wanted_cells = count(wanted[1:])
    if None not in (cells, wanted_cells) and cells != wanted_cells:
        raise ValueError(f"its target is {show_shape(target)}, but must have the cells of {show_shape(wanted)}")


class LossOp(Op):
    """A loss or metric. Unless a subclass says otherwise, it compares two operands of one size."""

    def infer(self, *shapes: Shape) -> list[Shape]:
        _check_target_size(shapes[1], shapes[0])
        return [()]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return True

    def other_operations(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return count(operands[0])


class SampleLabelled(LossOp):
    """A loss with one label for each sample."""

    operands = needs = ("x", "labels")
    fixed: ClassVar[tuple[str, ...]] = ("labels",)
    labels = ("labels",)

    def infer(self, *shapes: Shape) -> list[Shape]:
        _check_target_size(shapes[1], (None,))
        return [()]


class PositionLabelled(SampleLabelled):
    """A loss with a label at each position, and the classes along `axis`."""

    axis: int = DEFAULT
    ignore_label: int | None = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        x = shapes[0]
        axis = axis_of(x, self.axis)
        if axis == 0:
            raise ValueError("its axis is the batch, which is not implemented")
        _check_target_size(shapes[1], x[:axis] + x[axis + 1 :])
        return [()]


class SparseCategoricalCrossentropy(PositionLabelled):
    from_logits: bool = DEFAULT
    ceiling: float = DEFAULT
    reduction: str = DEFAULT


class WeightedCrossentropy(SparseCategoricalCrossentropy):
    class_weights: tuple[float, ...] = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        classes = shapes[0][axis_of(shapes[0], self.axis)]
        if classes not in (None, len(self.class_weights)):
            raise ValueError(f"it has {len(self.class_weights)} class weights for {classes} classes")
        return super().infer(*shapes)


class Accuracy(PositionLabelled):
    fixed = ("x", "labels")

    top_k: int = DEFAULT


class BinaryCrossentropy(LossOp):
    operands = needs = ("x", "target")
    fixed = labels = ("target",)

    from_logits: bool = DEFAULT
    ignore_label: int | None = DEFAULT
    reduction: str = DEFAULT


class NegativeLogLikelihood(SampleLabelled): ...


class ClassHinge(SampleLabelled):
    squared: bool = DEFAULT


class EuclideanLoss(LossOp):
    operands = needs = ("x", "target")


class ContrastiveLoss(LossOp):
    operands = needs = ("a", "b", "similar")
    fixed = labels = ("similar",)

    margin: float = DEFAULT
    legacy: bool = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        _check_target_size(shapes[2], (None,))
        return super().infer(*shapes)
