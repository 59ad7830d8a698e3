"""Ops that read a size which is known only at run time."""

from nnlib.common.dtypes import DType
from nnlib.common.shapes import Shape, show_shape
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import Family, Op
from nnlib.graph.shape_rules import axis_of, replaced
from nnlib.graph.tensors import Tensor


def _is_batch_axis(x: Tensor, axis: int) -> bool:
    return x.batched and axis % x.rank == 0


class AxisSize(Op):
    operands = fixed = any_type = ("like",)
    family = Family.SHAPE

    axis: int

    def infer(self, *shapes: Shape) -> list[Shape]:
        axis_of(shapes[0], self.axis)
        return [()]

    def result_type(self, operand_type: DType) -> DType:
        return DType.INTEGER

    def is_batched(self, *operands: Tensor) -> bool:
        return _is_batch_axis(operands[0], self.axis)

    def mixes_samples(self, *operands: Tensor) -> bool:
        return self.is_batched(*operands)


class Arange(Op):
    operands = fixed = any_type = ("limit",)
    family = Family.SHAPE

    def infer(self, *shapes: Shape) -> list[Shape]:
        return [(None,)]

    def result_type(self, operand_type: DType) -> DType:
        return DType.INTEGER

    def mixes_samples(self, *operands: Tensor) -> bool:
        return True


class SizedLike(Op):
    """It moves the values of `x`, so that `axis` becomes as long as the `like_axis` of `like`."""

    operands = ("x", "like")
    fixed = any_type = ("like",)
    family = Family.SHAPE
    moves = True

    axis: int = DEFAULT
    like_axis: int = DEFAULT

    def is_batched(self, *operands: Tensor) -> bool:
        x, like = operands
        return x.batched or _is_batch_axis(like, self.like_axis)


class BroadcastLike(SizedLike):
    needs = ()

    def infer(self, *shapes: Shape) -> list[Shape]:
        x, like = shapes
        if x[axis_of(x, self.axis)] != 1:
            raise ValueError(f"axis {self.axis} of {show_shape(x)} must have size 1")
        return [replaced(x, self.axis, like[axis_of(like, self.like_axis)])]

    def mixes_samples(self, *operands: Tensor) -> bool:
        x, like = operands
        if _is_batch_axis(like, self.like_axis):
            return x.batched or self.axis % x.rank != 0
        return _is_batch_axis(x, self.axis)


class UnflattenLike(SizedLike):
    backward_of = "reshape"

    def infer(self, *shapes: Shape) -> list[Shape]:
        x, like = shapes
        axis = axis_of(x, self.axis)
        whole = x[axis]
        first = like[axis_of(like, self.like_axis)]
        if whole and first and whole % first:
            raise ValueError(f"axis {self.axis} of {show_shape(x)} does not split into {first} parts")
        return [(*x[:axis], first, whole and first and whole // first, *x[axis + 1 :])]

    def mixes_samples(self, *operands: Tensor) -> bool:
        x, like = operands
        return _is_batch_axis(x, self.axis) or _is_batch_axis(like, self.like_axis)
