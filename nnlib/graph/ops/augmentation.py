"""Ops that change images at random in training."""

from typing import ClassVar, Self

from nnlib.common import geometry
from nnlib.common.errors import check_choice
from nnlib.common.geometry import PerAxis
from nnlib.common.shapes import Shape, show_shape
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import Layout, Order
from nnlib.graph.ops.noise import Noise
from nnlib.graph.shape_rules import channels_of, image_shape, unify
from nnlib.layers.augmentation import FLIP_MODES
from nnlib.reference.warping import FILL_MODES

_RANGES = ("degrees", "height", "width", "gain", "shift", "value_range")


class Augmentation(Noise):
    backward_of: ClassVar[str | None] = None

    def check_attributes(self) -> None:
        for name in _RANGES:
            limits = getattr(self, name, None)
            if limits is not None and (not isinstance(limits, tuple) or len(limits) != 2):
                raise ValueError(f"{name} is {limits}, but must be a pair (low, high)")

    def infer(self, *shapes: Shape) -> list[Shape]:
        if len(shapes[0]) != 4:
            raise ValueError(f"it takes a batch of images, with 4 axes, not {show_shape(shapes[0])}")
        return [shapes[0]]


class SpatialAugmentation(Augmentation, kw_only=True):
    layout = Layout.SPATIAL

    channels_last: bool = DEFAULT


class RandomFlip(SpatialAugmentation):
    needs = ("flips",)
    cache = "flips"

    mode: str = DEFAULT

    def check_attributes(self) -> None:
        check_choice("mode", self.mode, FLIP_MODES)


class RandomWarp(SpatialAugmentation, kw_only=True):
    needs = ("transforms",)
    cache = "transforms"
    backward_of = "random_warp"

    nearest: bool = DEFAULT
    fill_mode: str = DEFAULT
    fill_value: float = DEFAULT

    def check_attributes(self) -> None:
        super().check_attributes()
        check_choice("fill_mode", self.fill_mode, FILL_MODES)


class RandomRotation(RandomWarp):
    degrees: tuple[float, float]


class RandomZoom(RandomWarp):
    height: tuple[float, float]
    width: tuple[float, float] | None = DEFAULT


class RandomTranslation(RandomWarp):
    height: tuple[float, float]
    width: tuple[float, float]


class RandomCrop(SpatialAugmentation):
    """Without a fallback the result's size depends on the mode, and so is free while that follows the run."""

    operands = ("x", "fallback")
    images = ("fallback",)
    needs = ("x", "corners", "fallback")
    cache = "corners"

    size: PerAxis
    shared: bool = DEFAULT
    center_if_tight: bool = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        (x,) = super().infer(*shapes)
        size = geometry.positive_per_axis("size", self.size, 2)
        cropped = image_shape(x[0], size, channels_of(x, self.channels_last), self.channels_last)
        is_too_small = any(old and new and old < new for old, new in zip(x, cropped, strict=True))
        if is_too_small and self.training is not False:
            raise ValueError(f"it cannot cut {show_shape(cropped)} out of {show_shape(x)}")
        if len(shapes) > 1:
            return [unify(cropped, shapes[1])]
        if self.training is None:
            return [tuple(old if old == new else None for old, new in zip(x, cropped, strict=True))]
        return [cropped if self.training else x]


class RandomContrast(SpatialAugmentation):
    needs = ("x", "gains")
    cache = "gains"

    gain: tuple[float, float]
    value_range: tuple[float, float] | None = DEFAULT
    shared: bool = DEFAULT


class RandomBrightness(Augmentation):
    needs = ("x", "shifts")
    cache = "shifts"

    shift: tuple[float, float]
    value_range: tuple[float, float] | None = DEFAULT

    def permuted(self, order: Order) -> Self | None:
        return None if order[0] else self
