"""Ops that only the rewrites of `predict` make. They have no backward pass."""

from typing import ClassVar

from nnlib.common.shapes import Shape
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import Op
from nnlib.graph.ops.linear import Conv, Dense
from nnlib.graph.ops.spatial import Pool


class Fold(Op, kw_only=True):
    """Computes the kernel and bias of a layer that also does the work of the layer after it."""

    several_results = True
    only_in_predict = True

    transposed: bool = DEFAULT
    groups: int = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        return [shapes[0], shapes[1]]


class FoldScale(Fold):
    operands = ("kernel", "factor", "shift", "bias")


class FoldBatchNorm(Fold):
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


class ReluMaxPool(Pool):
    only_in_predict = True

    slope: float = DEFAULT
    ceiling: float | None = DEFAULT
