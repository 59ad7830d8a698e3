"""Ops that resize the spatial axes and keep the channels."""

from dataclasses import dataclass

from nnlib.common import geometry
from nnlib.common.geometry import Margins, Padding, PerAxis
from nnlib.common.shapes import Shape
from nnlib.graph.core import Op
from nnlib.graph.shape_rules import channels_of, resized, unify


@dataclass(frozen=True, kw_only=True)
class Spatial(Op):
    channels_last: bool = False

    def resize(self, sizes: list[int]) -> list[int]:
        raise NotImplementedError

    def infer(self, *shapes: Shape) -> list[Shape]:
        return [resized(shapes[0], self.channels_last, self.resize)]


@dataclass(frozen=True)
class Pool(Spatial):
    window: PerAxis
    stride: PerAxis = 1
    padding: Padding = 0
    ceil: bool = False

    def resize(self, sizes: list[int]) -> list[int]:
        return [sweep.count for sweep in geometry.sweeps(sizes, self.window, self.stride, self.padding, ceil=self.ceil)]


@dataclass(frozen=True)
class MaxPool(Pool):
    needs = ("x", "y")


@dataclass(frozen=True)
class MaxPoolPositions(Pool):
    fixed = ("x",)


@dataclass(frozen=True)
class Unpool(Op):
    operands = ("x", "positions")
    fixed = labels = needs = ("positions",)

    size: tuple[int, ...]
    to_all: bool = False
    """Every cell gets the gradient of its position, even one that a later cell has overwritten there."""

    def infer(self, *shapes: Shape) -> list[Shape]:
        x = unify(*shapes)
        return [(x[0], channels_of(x, channels_last=False), *geometry.positive("size", self.size, len(x) - 2))]


@dataclass(frozen=True)
class AvgPool(Pool):
    count_padding: bool = False


@dataclass(frozen=True)
class GlobalPool(Op):
    keepdims: bool = False
    channels_last: bool = False

    def infer(self, *shapes: Shape) -> list[Shape]:
        (x,) = shapes
        channels, ones = channels_of(x, self.channels_last), (1,) * (len(x) - 2) * self.keepdims
        return [(x[0], *ones, channels) if self.channels_last else (x[0], channels, *ones)]


@dataclass(frozen=True)
class GlobalMaxPool(GlobalPool):
    share_ties: bool = False


class GlobalAvgPool(GlobalPool): ...


@dataclass(frozen=True)
class Upsample(Spatial):
    needs = ()

    factor: PerAxis

    def resize(self, sizes: list[int]) -> list[int]:
        return [n * times for n, times in zip(sizes, geometry.positive("factor", self.factor, len(sizes)), strict=True)]


@dataclass(frozen=True)
class UpsampleLinear(Upsample):
    half_pixel: bool = True


@dataclass(frozen=True)
class Pad(Spatial):
    needs = ()

    padding: Margins

    def resize(self, sizes: list[int]) -> list[int]:
        return [n + sum(m) for n, m in zip(sizes, geometry.margins("padding", self.padding, len(sizes)), strict=True)]


@dataclass(frozen=True)
class Crop(Spatial):
    needs = ()

    cropping: Margins

    def resize(self, sizes: list[int]) -> list[int]:
        return [n - sum(m) for n, m in zip(sizes, geometry.margins("cropping", self.cropping, len(sizes)), strict=True)]


@dataclass(frozen=True)
class Resize(Spatial):
    size: tuple[int, ...]
    nearest: bool = False
    align: str = "centers"

    def infer(self, *shapes: Shape) -> list[Shape]:
        (x,) = shapes
        channels, size = channels_of(x, self.channels_last), geometry.positive("size", self.size, len(x) - 2)
        return [(x[0], *size, channels) if self.channels_last else (x[0], channels, *size)]
