"""Ops that resize the spatial axes and keep the channels."""

from collections.abc import Sequence

from nnlib.common import geometry
from nnlib.common.dtypes import DType
from nnlib.common.errors import check_choice
from nnlib.common.geometry import Margins, Padding, PerAxis
from nnlib.common.shapes import Shape, show_shape
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import Family, Layout, Op
from nnlib.graph.shape_rules import channels_of, count, image_shape, infer_spatial_shape, unify
from nnlib.graph.tensors import Tensor
from nnlib.reference.warping import FILL_MODES


class Spatial(Op, kw_only=True):
    family = Family.POOLING
    layout = Layout.SPATIAL

    channels_last: bool = DEFAULT

    def resize(self, sizes: list[int]) -> list[int]:
        raise NotImplementedError

    def infer(self, *shapes: Shape) -> list[Shape]:
        return [infer_spatial_shape(shapes[0], self.channels_last, self.resize)]


class Pool(Spatial):
    window: PerAxis
    stride: PerAxis = DEFAULT
    padding: Padding = DEFAULT
    ceil: bool = DEFAULT

    def resize(self, sizes: list[int]) -> list[int]:
        return [sweep.count for sweep in geometry.sweeps(sizes, self.window, self.stride, self.padding, ceil=self.ceil)]

    def other_operations(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return count((*result, *geometry.per_axis("window", self.window, len(result) - 2)))


class MaxPool(Pool):
    needs = ("x", "y")

    def keeps(self, dtype: DType) -> bool:
        return dtype is DType.INTEGER


class MaxPoolPositions(Pool):
    fixed = ("x",)


class Unpool(Op):
    family = Family.POOLING
    moves = True
    operands = ("x", "positions")
    fixed = labels = needs = ("positions",)

    size: tuple[int, ...]
    to_all: bool = DEFAULT
    """Every cell gets the gradient of its position, even one that a later cell has overwritten there."""

    def infer(self, *shapes: Shape) -> list[Shape]:
        x = unify(*shapes)
        return [(x[0], channels_of(x, channels_last=False), *geometry.positive_per_axis("size", self.size, len(x) - 2))]

    def keeps(self, dtype: DType) -> bool:
        return False


class AvgPool(Pool):
    count_padding: bool = DEFAULT


class GlobalPool(Op):
    family = Family.POOLING
    layout = Layout.SPATIAL

    keepdims: bool = DEFAULT
    channels_last: bool = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        (x,) = shapes
        channels = channels_of(x, self.channels_last)
        ones = (1,) * (len(x) - 2) if self.keepdims else ()
        return [image_shape(x[0], ones, channels, self.channels_last)]

    def other_operations(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return count(operands[0])


class GlobalMaxPool(GlobalPool):
    share_ties: bool = DEFAULT

    def keeps(self, dtype: DType) -> bool:
        return dtype is DType.INTEGER


class GlobalAvgPool(GlobalPool): ...


class Upsample(Spatial):
    moves = True
    needs = ()

    factor: PerAxis

    def resize(self, sizes: list[int]) -> list[int]:
        factors = geometry.positive_per_axis("factor", self.factor, len(sizes))
        return [size * factor for size, factor in zip(sizes, factors, strict=True)]


class UpsampleLinear(Upsample):
    moves = False

    half_pixel: bool = DEFAULT


class Pad(Spatial):
    family = Family.SHAPE
    moves = True
    needs = ()

    padding: Margins

    def resize(self, sizes: list[int]) -> list[int]:
        margins = geometry.margin_pairs("padding", self.padding, len(sizes))
        return [size + sum(pair) for size, pair in zip(sizes, margins, strict=True)]


class Crop(Spatial):
    family = Family.SHAPE
    moves = True
    needs = ()

    cropping: Margins

    def resize(self, sizes: list[int]) -> list[int]:
        margins = geometry.margin_pairs("cropping", self.cropping, len(sizes))
        return [size - sum(pair) for size, pair in zip(sizes, margins, strict=True)]


class Resize(Spatial):
    size: tuple[int, ...]
    nearest: bool = DEFAULT
    align: str = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        (x,) = shapes
        channels = channels_of(x, self.channels_last)
        size = geometry.positive_per_axis("size", self.size, len(x) - 2)
        return [image_shape(x[0], size, channels, self.channels_last)]

    def keeps(self, dtype: DType) -> bool:
        return self.nearest


class WarpPerspective(Spatial):
    operands = needs = ("x", "transforms")
    fixed = ("transforms",)

    size: tuple[int, ...] | None = DEFAULT
    nearest: bool = DEFAULT
    fill_mode: str = DEFAULT
    fill_value: float = DEFAULT

    def check_attributes(self) -> None:
        check_choice("fill_mode", self.fill_mode, FILL_MODES)

    def infer(self, *shapes: Shape) -> list[Shape]:
        x, transforms = shapes
        if len(x) != 4 or transforms[1:] != (8,) or (x[0] and transforms[0] not in (None, 1, x[0])):
            raise ValueError(
                f"it takes images and 8 numbers for each or all, not {show_shape(x)} and {show_shape(transforms)}"
            )
        if self.size is None:
            return [x]
        size = geometry.positive_per_axis("size", self.size, 2)
        return [image_shape(x[0], size, channels_of(x, self.channels_last), self.channels_last)]

    def mixes_samples(self, *operands: Tensor) -> bool:
        x, transforms = operands
        return not x.batched or not (transforms.batched or transforms.shape[0] == 1)
