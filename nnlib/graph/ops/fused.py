"""Ops that only the rewrites of `predict` make. They have no backward pass."""

from typing import ClassVar

from nnlib.common.shapes import Shape
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import Op
from nnlib.graph.ops.linear import Conv, Dense
from nnlib.graph.ops.spatial import Pool
from nnlib.graph.shape_rules import broadcast
from nnlib.layers.chains import Expression


class Fold(Op):
    """Computes weights from others, once for as long as those stay the same."""

    several_results = True
    only_in_predict = True


class FoldStatistics(Fold):
    operands = ("moving_mean", "moving_variance", "gamma", "count")

    epsilon: float

    def infer(self, *shapes: Shape) -> list[Shape]:
        return [shapes[0], shapes[0]]


class FoldIntoLinear(Fold, kw_only=True):
    """Computes the kernel and bias of a layer that also does the work of the layer after it."""

    transposed: bool = DEFAULT
    groups: int = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        return [shapes[0], shapes[1]]


class FoldScale(FoldIntoLinear):
    operands = ("kernel", "factor", "shift", "bias")


class FoldBatchNorm(FoldIntoLinear):
    operands = ("kernel", "moving_mean", "moving_variance", "gamma", "beta", "count", "bias")

    epsilon: float = DEFAULT


class Fused(Op, kw_only=True):
    """A linear layer, then an optional residual sum, then an optional ReLU."""

    operands: ClassVar[tuple[str, ...]] = ("x", "kernel", "bias", "residual")
    only_in_predict = True

    relu: bool = DEFAULT
    slope: float = DEFAULT
    ceiling: float | None = DEFAULT


class FusedConv(Fused, Conv):
    pass


class FusedDense(Fused, Dense):
    pass


class Activated(Op, kw_only=True):
    """A linear layer, then an optional residual sum, then any element-wise layers."""

    operands: ClassVar[tuple[str, ...]] = Fused.operands
    only_in_predict = True

    expression: Expression


class ActivatedConv(Activated, Conv):
    pass


class ActivatedDense(Activated, Dense):
    pass


class Chain(Op):
    operands = ("*xs",)
    only_in_predict = True

    expression: Expression
    unit_axes: tuple[int, ...]

    def infer(self, *shapes: Shape) -> list[Shape]:
        return [broadcast(*(shape + (1,) * count for shape, count in zip(shapes, self.unit_axes, strict=True)))]


class ConcatInPlace(Op):
    operands = ("*xs",)
    several_results = True
    only_in_predict = True

    axis: int
    sizes: tuple[int, ...]
    start: int
    capacity: int
    placed: int | None


class ReluMaxPool(Pool):
    only_in_predict = True

    slope: float = DEFAULT
    ceiling: float | None = DEFAULT
