"""What a user can choose about how images become numbers, and the record of what a model was trained with."""

import base64
import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from nnlib.storage import folder, json_records

RESIZE_METHODS = ("nearest", "opencv", "tensorflow", "bilinear", "bicubic", "lanczos", "box", "hamming")
"""All but "opencv" and "tensorflow" are Pillow's, as Keras's load_img names them."""
_RECORD_FORMAT = 2


@dataclass(frozen=True)
class ResizeOption:
    """The value of --resize. With `never`, images are neither resized nor cropped."""

    size: tuple[int, int] | None = None
    method: str | None = None
    never: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        if text.lower() == "none":
            return cls(never=True)
        side = r"([1-9]\d{0,4})"
        methods = "|".join(RESIZE_METHODS)
        match = re.fullmatch(rf"(?:{side}x{side}(?:,|$))?({methods})?", text.lower().replace(" ", ""))
        if not match or not match[0]:
            raise ValueError(f"{text!r} must be a size such as 256x256, one of {list(RESIZE_METHODS)}, both, or none")
        height, width, method = match.groups()
        return cls((int(height), int(width)) if height else None, method)


@dataclass(frozen=True)
class ImageOptions:
    """The options for images. Where one is None, the source model decides."""

    preprocess: str | None = None
    mean: tuple[float, ...] | Path | bytes | None = None
    """Numbers, a file, or the content of a .npy file."""
    scale: tuple[float, ...] | None = None
    resize: ResizeOption | None = None

    def completed_by(self, earlier: "ImageOptions") -> "ImageOptions":
        """Take what these leave open from `earlier`. The three options for the pixels' values count as one."""
        chosen = self if self.preprocess or self.mean or self.scale else earlier
        return replace(chosen, resize=self.resize or earlier.resize)


@dataclass(frozen=True)
class TrainedOn:
    """What `predict` must know of the data that the weights were trained on. It is stored with the weights."""

    classes: tuple[str, ...] = ()
    preprocess: str | None = None
    mean: tuple[float, ...] | None = None
    mean_image: str | None = None
    """A .npy file in base64."""
    scale: tuple[float, ...] | None = None
    resize: ResizeOption | None = None
    columns: tuple[str, ...] = ()
    """Those of a table that fed the model's only input, in order."""

    @classmethod
    def of(cls, classes: Sequence[str], options: ImageOptions) -> Self:
        mean = options.mean if isinstance(options.mean, tuple) else None
        mean_image = base64.b64encode(options.mean).decode() if isinstance(options.mean, bytes) else None
        return cls(tuple(classes), options.preprocess, mean, mean_image, options.scale, options.resize)

    @property
    def image_options(self) -> ImageOptions:
        mean = base64.b64decode(self.mean_image) if self.mean_image else self.mean
        return ImageOptions(self.preprocess, mean, self.scale, self.resize)

    def to_json(self) -> str | None:
        return None if self == TrainedOn() else json.dumps({"format": _RECORD_FORMAT, **asdict(self)})

    @classmethod
    def read(cls, weights: Path) -> Self:
        with json_records.reading(weights, "was not written by nn2dml"):
            text = folder.read_metadata(weights, folder.TRAINED_ON)
        return cls.parse(text, weights)

    @classmethod
    def parse(cls, text: str | None, weights: Path) -> Self:
        with json_records.reading(weights, "was not written by nn2dml"):
            return json_records.parse(cls, text, _RECORD_FORMAT) if text else cls()
