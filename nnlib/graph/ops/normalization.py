"""Ops that divide by a measure of their input's size."""

from dataclasses import dataclass

from nnlib.common.errors import check_choice
from nnlib.common.shapes import Shape
from nnlib.graph.core import ModalOp, Op, Tensor
from nnlib.graph.shape_rules import axis_of, check_aligned
from nnlib.layers.reductions import KINDS


@dataclass(frozen=True)
class Averaging:
    """How training moves the stored statistics; see nnlib.update_averages."""

    momentum: float
    corrections: tuple[float, ...] = ()
    forgets_start: bool = False
    offset: float = 0.0


@dataclass(frozen=True)
class BatchNorm(ModalOp):
    operands = ("x", "moving_mean", "moving_variance", "gamma", "beta", "count")
    fixed = ("moving_mean", "moving_variance", "count")
    needs = ("x", "stats", "gamma", "beta")
    cache = "stats"

    axis: int = -1
    epsilon: float = 0.001
    averaging: Averaging | None = None

    def infer(self, *shapes: Shape) -> list[Shape]:
        check_aligned(shapes[0], shapes[1], self.axis)
        return [shapes[0]]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return bool(self.training) or self.axis % operands[0].rank == 0


def moves_statistics(op: Op) -> bool:
    return isinstance(op, BatchNorm) and op.averaging is not None and op.training is not False


@dataclass(frozen=True)
class Lrn(Op):
    size: int = 5
    alpha: float = 1.0
    beta: float = 0.75
    k: float = 1.0
    within_channel: bool = False

    def infer(self, *shapes: Shape) -> list[Shape]:
        if self.size % 2 == 0:
            raise ValueError(f"the neighbourhood's size is {self.size}, but must be odd")
        return [shapes[0]]


@dataclass(frozen=True)
class AlongAxis(Op):
    """An op whose every result reads a whole line of its input."""

    axis: int | tuple[int, ...] = -1

    def axes(self, x: Shape) -> list[int]:
        return [axis_of(x, axis) for axis in (self.axis if isinstance(self.axis, tuple) else [self.axis])]

    def infer(self, *shapes: Shape) -> list[Shape]:
        if len(set(axes := self.axes(shapes[0]))) < len(axes):
            raise ValueError(f"axis is {self.axis}, which names an axis twice")
        return [shapes[0]]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return 0 in self.axes(operands[0].shape)


@dataclass(frozen=True)
class L2Normalize(AlongAxis):
    epsilon: float = 1e-12


@dataclass(frozen=True)
class Standardize(AlongAxis):
    epsilon: float = 0.001


@dataclass(frozen=True, kw_only=True)
class Reduce(AlongAxis):
    needs = ("x", "y")

    kind: str
    keepdims: bool = False

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, KINDS)

    def infer(self, *shapes: Shape) -> list[Shape]:
        ((x,), axes) = super().infer(*shapes), self.axes(shapes[0])
        return [tuple(1 if axis in axes else size for axis, size in enumerate(x) if self.keepdims or axis not in axes)]


class Softmax(AlongAxis):
    needs = ("y",)


class LogSoftmax(AlongAxis):
    needs = ("y",)


class Sparsemax(Op):
    needs = ("y",)

    def mixes_samples(self, *operands: Tensor) -> bool:
        return operands[0].rank == 1
