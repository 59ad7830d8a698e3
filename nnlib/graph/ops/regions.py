"""Pooling over regions of interest."""

from nnlib.common import geometry
from nnlib.common.shapes import Shape, show_shape
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import Family, Op
from nnlib.graph.shape_rules import count
from nnlib.graph.tensors import Tensor


class RegionOp(Op):
    """It gives a row for each region, which names its image by its place in the batch."""

    operands = ("x", "rois")
    fixed = ("rois",)
    needs = ("x", "rois")
    family = Family.POOLING

    def mixes_samples(self, *operands: Tensor) -> bool:
        return True


def _infer_pooled_shape(x: Shape, rois: Shape, height: int, width: int) -> Shape:
    if len(x) != 4 or count(rois[1:]) != 5:
        raise ValueError(f"it takes images and rows of five numbers, not {show_shape(x)} and {show_shape(rois)}")
    return (rois[0], x[1], *geometry.positive_per_axis("the size", (height, width), 2))


class RoiPool(RegionOp):
    height: int
    width: int
    scale: float = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        x, rois = shapes
        return [_infer_pooled_shape(x, rois, self.height, self.width)]


class RoiAlign(RegionOp):
    height: int
    width: int
    scale: float = DEFAULT
    samples: int | None = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        x, rois = shapes
        if self.samples is not None and self.samples < 1:
            raise ValueError(f"samples is {self.samples}, but must be at least 1")
        return [_infer_pooled_shape(x, rois, self.height, self.width)]


class PsRoiPool(RegionOp):
    bins: int
    scale: float = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        x, rois = shapes
        regions, channels, *size = _infer_pooled_shape(x, rois, self.bins, self.bins)
        if not channels or channels % self.bins**2:
            raise ValueError(f"the channels of {show_shape(x)} must be a multiple of the {self.bins**2} bins")
        return [(regions, channels // self.bins**2, *size)]
