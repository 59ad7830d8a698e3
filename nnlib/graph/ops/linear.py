"""Dense layers and convolutions."""

from collections.abc import Sequence
from typing import cast

from nnlib.common import geometry
from nnlib.common.dtypes import DType
from nnlib.common.geometry import Padding, PerAxis
from nnlib.common.shapes import Shape, show_shape
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import Family, Layout, Op
from nnlib.graph.shape_rules import axis_of, channels_of, count, infer_spatial_shape, unify
from nnlib.graph.tensors import Tensor

_OPERANDS: tuple[str, ...] = ("x", "kernel", "bias")


def _check_width(x: Shape, width: int | None, wanted: int | None) -> None:
    if width not in (None, wanted):
        raise ValueError(f"the kernel takes {wanted} features, but the input {show_shape(x)} has {width}")


class Product(Op):
    """A sum of products, which starts from its bias and so does no other arithmetic."""

    def other_operations(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return 0


class Dense(Product):
    family = Family.DENSE
    layout = Layout.CHANNEL_PRODUCT
    operands = needs = _OPERANDS

    axis: int = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        x, kernel = shapes[:2]
        axis = axis_of(x, self.axis)
        _check_width(x, count(x[axis:]), kernel[1])
        return [(*x[:axis], kernel[0])]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return self.axis % operands[0].rank == 0

    def multiply_adds(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return count((*result, *operands[1][1:]))


class Conv(Product):
    family = Family.CONVOLUTION
    layout = Layout.SPATIAL
    operands = needs = _OPERANDS

    stride: PerAxis = DEFAULT
    padding: Padding = DEFAULT
    dilation: PerAxis = DEFAULT
    groups: int = DEFAULT
    channels_last: bool = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        filters, width, *window = cast(tuple[int, ...], shapes[1])
        _check_width(shapes[0], channels_of(shapes[0], self.channels_last), width * self.groups)

        def output_sizes(sizes: list[int]) -> list[int]:
            return [sweep.count for sweep in geometry.sweeps(sizes, window, self.stride, self.padding, self.dilation)]

        return [infer_spatial_shape(shapes[0], self.channels_last, output_sizes, filters)]

    def multiply_adds(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return count((*result, *operands[1][1:]))


class ConvTranspose(Product):
    family = Family.CONVOLUTION
    layout = Layout.SPATIAL
    operands = needs = _OPERANDS

    stride: PerAxis = DEFAULT
    padding: Padding = DEFAULT
    output_padding: PerAxis = DEFAULT
    dilation: PerAxis = DEFAULT
    groups: int = DEFAULT
    channels_last: bool = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        filters, width, *window = cast(tuple[int, ...], shapes[1])
        _check_width(shapes[0], channels_of(shapes[0], self.channels_last), filters)

        def output_sizes(sizes: list[int]) -> list[int]:
            options = self.stride, self.padding, self.dilation, self.output_padding
            return [sweep.size for sweep in geometry.transposed_sweeps(sizes, window, *options)]

        return [infer_spatial_shape(shapes[0], self.channels_last, output_sizes, width * self.groups)]

    def multiply_adds(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return count((*operands[0], *operands[1][1:]))  # each cell of the input is spread over one window


class Dot(Product):
    can_overflow = True
    family = Family.MERGE
    operands = needs = ("a", "b")

    axes: tuple[int, int] = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        a, b = shapes
        i, j = self.axes
        if min(i, j) < 1:
            raise ValueError(f"axes is {self.axes}, which includes the batch")
        unify((a[axis_of(a, i)],), (b[axis_of(b, j)],))
        other_axes = a[1:i] + a[i + 1 :] + b[1:j] + b[j + 1 :]
        return [(a[0], *(other_axes or (1,)))]

    def keeps(self, dtype: DType) -> bool:
        return dtype is DType.INTEGER

    def multiply_adds(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return count((*result, operands[0][self.axes[0]] or operands[1][self.axes[1]]))


class Matmul(Product):
    can_overflow = True
    family = Family.SEQUENCE
    operands = needs = ("a", "b")

    transpose_b: bool = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        a, b = shapes
        if len(a) < 3:
            raise ValueError(f"{show_shape(a)} holds no matrix for each sample")
        inner, columns = reversed(b[-2:]) if self.transpose_b else b[-2:]
        *leading, _ = unify((*a[:-2], a[-1]), (*b[:-2], inner))
        return [(*leading, a[-2], columns)]

    def keeps(self, dtype: DType) -> bool:
        return dtype is DType.INTEGER

    def multiply_adds(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return count((*result, operands[0][-1] or operands[1][-1 if self.transpose_b else -2]))
