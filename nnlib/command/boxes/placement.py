"""Where a network's input lies in its photograph, after the resizing and the crop."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from PIL import Image

from nnlib.common.arrays import Array
from nnlib.data.image_options import ResizeOption
from nnlib.data.preprocessing import Preprocessing

# py-faster-rcnn's TEST.SCALES and TEST.MAX_SIZE
_SHORTER_SIDE = 600
_LONGEST_SIDE = 1000


class ProportionalPreprocessing(Preprocessing):
    """Resizes each image as Faster R-CNN does, which keeps its proportions."""

    def fix_size(self, height: int, width: int) -> Preprocessing:
        scale = min(_SHORTER_SIDE / min(height, width), _LONGEST_SIDE / max(height, width))
        size = tuple(max(1, round(side * scale)) for side in (height, width))
        return replace(Preprocessing(**vars(self)), size=size)

    def apply(self, image: Image.Image) -> Array:
        return self.fix_size(image.height, image.width).apply(image)

    def describe(self) -> str:
        resizing = f"resized to a shorter side of {_SHORTER_SIDE} and a longer one of at most {_LONGEST_SIDE}"
        return f"{resizing} ({self.method}), {self.normalization.describe(self.channels)}"


def ignore_declared_size(preprocessing: Preprocessing, resize: ResizeOption | None) -> Preprocessing:
    """Return the preprocessing for a Faster R-CNN, whose declared size is only a placeholder."""
    if not preprocessing.spec.resizable or isinstance(preprocessing.normalization.mean, np.ndarray):
        return preprocessing
    uncropped = replace(preprocessing, crop=(None, None))
    return uncropped if resize and (resize.size or resize.never) else ProportionalPreprocessing(**vars(uncropped))


@dataclass(frozen=True)
class Placement:
    """Each field is a pair (horizontal, vertical), as a box's corners are."""

    photograph: Array
    """Its size when upright."""
    resized: Array
    cropped: Array

    @classmethod
    def of(cls, preprocessing: Preprocessing, height: int, width: int) -> Self:
        if isinstance(preprocessing, ProportionalPreprocessing):
            preprocessing = preprocessing.fix_size(height, width)
        resized = preprocessing.size[0] or height, preprocessing.size[1] or width
        sizes = (height, width), resized, preprocessing.size_for((height, width))
        return cls(*(np.array(size[::-1]) for size in sizes))

    @property
    def scale(self) -> Array:
        return self.resized / self.photograph

    def to_photograph(self, boxes: Array) -> Array:
        """Convert boxes (D, 4) from the input's pixels to the photograph's."""
        margin = (self.resized - self.cropped) // 2
        return (boxes + np.tile(margin, 2)) / np.tile(self.scale, 2)
