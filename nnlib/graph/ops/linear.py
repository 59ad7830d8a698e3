"""Dense layers and convolutions."""

from dataclasses import dataclass
from typing import cast

from nnlib.common import geometry
from nnlib.common.geometry import Padding, PerAxis
from nnlib.common.shapes import Shape, show_shape
from nnlib.graph.core import Op, Tensor
from nnlib.graph.shape_rules import axis_of, channels_of, count, resized, unify

_OPERANDS: tuple[str, ...] = ("x", "kernel", "bias")


def _check_width(x: Shape, found: int | None, wanted: int | None) -> None:
    if found not in (None, wanted):
        raise ValueError(f"the kernel takes {wanted} features, but the input {show_shape(x)} has {found}")


@dataclass(frozen=True)
class Dense(Op):
    operands = needs = _OPERANDS

    axis: int = -1

    def infer(self, *shapes: Shape) -> list[Shape]:
        x, kernel = shapes[:2]
        axis = axis_of(x, self.axis)
        _check_width(x, count(x[axis:]), kernel[1])
        return [(*x[:axis], kernel[0])]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return self.axis % operands[0].rank == 0


@dataclass(frozen=True)
class Conv(Op):
    operands = needs = _OPERANDS

    stride: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    groups: int = 1
    channels_last: bool = False

    def infer(self, *shapes: Shape) -> list[Shape]:
        filters, width, *window = cast(tuple[int, ...], shapes[1])
        _check_width(shapes[0], channels_of(shapes[0], self.channels_last), width * self.groups)

        def rule(sizes: list[int]) -> list[int]:
            return [sweep.count for sweep in geometry.sweeps(sizes, window, self.stride, self.padding, self.dilation)]

        return [resized(shapes[0], self.channels_last, rule, filters)]


@dataclass(frozen=True)
class ConvTranspose(Op):
    operands = needs = _OPERANDS

    stride: PerAxis = 1
    padding: Padding = 0
    output_padding: PerAxis = 0
    dilation: PerAxis = 1
    groups: int = 1
    channels_last: bool = False

    def infer(self, *shapes: Shape) -> list[Shape]:
        filters, width, *window = cast(tuple[int, ...], shapes[1])
        _check_width(shapes[0], channels_of(shapes[0], self.channels_last), filters)

        def rule(sizes: list[int]) -> list[int]:
            options = self.stride, self.padding, self.dilation, self.output_padding
            return [sweep.size for sweep in geometry.transposed_sweeps(sizes, window, *options)]

        return [resized(shapes[0], self.channels_last, rule, width * self.groups)]


@dataclass(frozen=True)
class Dot(Op):
    operands = needs = ("a", "b")

    axes: tuple[int, int] = (1, 1)

    def infer(self, *shapes: Shape) -> list[Shape]:
        (a, b), (i, j) = shapes, self.axes
        if min(i, j) < 1:
            raise ValueError(f"axes is {self.axes}, which includes the batch")
        unify((a[axis_of(a, i)],), (b[axis_of(b, j)],))
        return [(a[0], *(a[1:i] + a[i + 1 :] + b[1:j] + b[j + 1 :] or (1,)))]


@dataclass(frozen=True)
class Matmul(Op):
    operands = needs = ("a", "b")

    transpose_b: bool = False

    def infer(self, *shapes: Shape) -> list[Shape]:
        a, b = shapes
        if len(a) < 3:
            raise ValueError(f"{show_shape(a)} holds no matrix for each sample")
        inner, columns = b[-2:][:: -1 if self.transpose_b else 1]
        return [(*unify((*a[:-2], a[-1]), (*b[:-2], inner))[:-1], a[-2], columns)]
