"""Normalisations, and the other ops that work along an axis: reductions and softmax."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self, TypedDict

from nnlib.common.dtypes import DType
from nnlib.common.errors import check_choice
from nnlib.common.shapes import Shape
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import Family, ModalOp, Op, Order, permuted_axis
from nnlib.graph.shape_rules import axis_of, check_aligned, count, unify
from nnlib.graph.tensors import Tensor
from nnlib.layers.reductions import KINDS


class Averaging(TypedDict, total=False):
    """The attributes of BatchNorm that say how training moves the stored statistics."""

    momentum: float
    corrections: tuple[float, ...]
    offset: float
    forgets_start: bool


class BatchNorm(ModalOp):
    family = Family.NORMALIZATION
    operands = ("x", "moving_mean", "moving_variance", "gamma", "beta", "count")
    fixed = ("moving_mean", "moving_variance", "count")
    needs = ("x", "stats", "gamma", "beta")
    cache = "stats"

    axis: int = DEFAULT
    epsilon: float = DEFAULT
    momentum: float | None = DEFAULT
    corrections: tuple[float, ...] = DEFAULT
    offset: float = DEFAULT
    forgets_start: bool = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        check_aligned(shapes[0], shapes[1], self.axis)
        return [shapes[0]]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return bool(self.training) or self.axis % operands[0].rank == 0

    @property
    def moves_statistics(self) -> bool:
        return self.momentum is not None and self.training is not False

    def permuted(self, order: Order) -> Self | None:
        return replace(self, axis=permuted_axis(self.axis, order))


class Lrn(Op):
    family = Family.NORMALIZATION

    size: int = DEFAULT
    alpha: float = DEFAULT
    beta: float = DEFAULT
    k: float = DEFAULT
    within_channel: bool = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        if self.size % 2 == 0:
            raise ValueError(f"the neighbourhood's size is {self.size}, but must be odd")
        return [shapes[0]]


class AlongAxis(Op):
    """An op whose every result reads a whole line of its input."""

    axis: int | tuple[int, ...] = DEFAULT

    def axes(self, x: Shape) -> list[int]:
        return [axis_of(x, axis) for axis in (self.axis if isinstance(self.axis, tuple) else [self.axis])]

    def infer(self, *shapes: Shape) -> list[Shape]:
        axes = self.axes(shapes[0])
        if len(set(axes)) < len(axes):
            raise ValueError(f"axis is {self.axis}, which names an axis twice")
        return [shapes[0]]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return 0 in self.axes(operands[0].shape)

    def permuted(self, order: Order) -> Self | None:
        if isinstance(self.axis, tuple):
            return replace(self, axis=tuple(permuted_axis(axis, order) for axis in self.axis))
        return replace(self, axis=permuted_axis(self.axis, order))


class L2Normalize(AlongAxis):
    family = Family.NORMALIZATION

    epsilon: float = DEFAULT


class Standardize(AlongAxis):
    family = Family.NORMALIZATION

    epsilon: float = DEFAULT


class LayerNorm(AlongAxis):
    operands = needs = ("x", "gamma", "beta")
    family = Family.NORMALIZATION

    epsilon: float = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        x, *vectors = shapes
        (y,) = super().infer(x)
        axes = self.axes(x)
        if axes != list(range(axes[0], axes[0] + len(axes))):
            raise ValueError(f"axis is {self.axis}, but must name neighbouring axes in rising order")
        for vector in vectors:
            unify(vector, x[axes[0] : axes[-1] + 1])
        return [y]

    def permuted(self, order: Order) -> Self | None:
        return None if isinstance(self.axis, tuple) else super().permuted(order)

    def other_operations(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return count((*result, min(len(operands), 2)))  # standardising, and then scaling


class Reduce(AlongAxis, kw_only=True):
    family = Family.POOLING
    needs = ("x", "y")

    kind: str
    keepdims: bool = DEFAULT

    def check_attributes(self) -> None:
        check_choice("kind", self.kind, KINDS)

    def infer(self, *shapes: Shape) -> list[Shape]:
        (x,) = super().infer(*shapes)
        axes = self.axes(x)
        return [tuple(1 if axis in axes else size for axis, size in enumerate(x) if self.keepdims or axis not in axes)]

    def keeps(self, dtype: DType) -> bool:
        return self.kind in ("max", "min") or (dtype is DType.INTEGER and self.kind != "mean")

    @property
    def can_overflow(self) -> bool:  # type: ignore[override]  # it depends on an attribute
        return self.kind in ("sum", "prod")

    def permuted(self, order: Order) -> Self | None:
        return super().permuted(order) if self.keepdims else None

    def other_operations(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return count(operands[0])


class Cumsum(AlongAxis):
    can_overflow = True
    needs = ()

    axis: int = DEFAULT
    exclusive: bool = DEFAULT
    reverse: bool = DEFAULT

    def keeps(self, dtype: DType) -> bool:
        return dtype is DType.INTEGER


class Softmax(AlongAxis):
    family = Family.ACTIVATION
    needs = ("y",)


class LogSoftmax(AlongAxis):
    family = Family.ACTIVATION
    needs = ("y",)


class Sparsemax(Op):
    family = Family.ACTIVATION
    needs = ("y",)

    def mixes_samples(self, *operands: Tensor) -> bool:
        return operands[0].rank == 1
