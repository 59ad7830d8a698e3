"""Ops that only the rewrites of `predict` make. They have no backward pass."""

from dataclasses import dataclass
from typing import ClassVar

from nnlib.common.shapes import Shape
from nnlib.graph.core import Op
from nnlib.graph.ops.linear import Conv, Dense
from nnlib.graph.ops.spatial import Pool


@dataclass(frozen=True, kw_only=True)
class Fold(Op):
    """From a layer's kernel and bias, those that also do the work of the layer after it."""

    several_results = True

    transposed: bool = False
    groups: int = 1

    def infer(self, *shapes: Shape) -> list[Shape]:
        return [shapes[0], shapes[1]]


class FoldScale(Fold):
    operands = ("kernel", "factor", "shift", "bias")


@dataclass(frozen=True)
class FoldBatchNorm(Fold):
    operands = ("kernel", "moving_mean", "moving_variance", "gamma", "beta", "count", "bias")

    epsilon: float = 0.001


@dataclass(frozen=True, kw_only=True)
class Fused(Op):
    """A linear layer, then an optional residual sum, then an optional ReLU."""

    operands: ClassVar[tuple[str, ...]] = ("x", "kernel", "bias", "residual")

    relu: bool = False
    slope: float = 0.0
    ceiling: float | None = None


@dataclass(frozen=True)
class FusedConv(Fused, Conv):
    pass


@dataclass(frozen=True)
class FusedDense(Fused, Dense):
    pass


@dataclass(frozen=True)
class ReluMaxPool(Pool):
    slope: float = 0.0
    ceiling: float | None = None
