"""The steps from an image's pixels to a model's input."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from nnlib.common.arrays import Array
from nnlib.common.shapes import show_shape
from nnlib.data import numpy_files
from nnlib.storage.manifest import Input

Size = tuple[int | None, ...]
"""Height and width. None leaves that side as it is."""

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
METHODS = ("nearest", "opencv", "bilinear", "bicubic", "lanczos", "box", "hamming")
"""All but "opencv" are Pillow's, as Keras's load_img names them."""


@dataclass(frozen=True)
class Convention:
    """Pixels from 0 to 255 become (pixel - mean) * scale. Both broadcast against (height, width, channels)."""

    bgr: bool = False
    mean: tuple[float, ...] | Array = (0.0,)
    scale: tuple[float, ...] = (1.0,)

    def numbers(self, pixels: Array) -> Array:
        return (self._ordered(pixels) - np.asarray(self.mean, "float32")) * np.asarray(self.scale, "float32")

    def pixels(self, numbers: Array) -> Array:
        """Undo `numbers`. At another size than a mean image's, its average colour stands in."""
        mean = np.asarray(self.mean, "float32")
        if mean.ndim == 3 and mean.shape[:2] != numbers.shape[:2]:
            mean = mean.mean(axis=(0, 1), dtype="float64")
        return self._ordered(numbers / np.asarray(self.scale, "float32") + mean)

    def _ordered(self, image: Array) -> Array:
        return image[..., [2, 1, 0, 3][: image.shape[-1]]] if self.bgr and image.shape[-1] > 1 else image

    def check_suits(self, channels: int) -> None:
        if (count := max(np.shape(self.mean)[-1], len(self.scale))) not in (1, channels):
            raise ValueError(f"the mean or scale is for {count} channels, but the images have {channels}")

    def describe(self, channels: int) -> str:
        order = "grey" if channels == 1 else ("BGRA" if self.bgr else "RGBA")[:channels]
        mean = "the mean image" if isinstance(self.mean, np.ndarray) else _listed(self.mean)
        steps = [f"less {mean}"] * (mean != "0") + [f"times {_listed(self.scale)}"] * (self.scale != (1,))
        return ", ".join([f"{order} from 0 to 255", *steps])


def _listed(numbers: tuple[float, ...]) -> str:
    texts = ", ".join(f"{number:g}" for number in numbers)
    return f"({texts})" if numbers[1:] else texts


CONVENTIONS = {
    "raw": Convention(),
    "unit": Convention(scale=(1 / 255,)),
    "tf": Convention(mean=(127.5,), scale=(1 / 127.5,)),
    "caffe": Convention(bgr=True, mean=(103.939, 116.779, 123.68)),
    "torch": Convention(
        mean=tuple(255 * mean for mean in (0.485, 0.456, 0.406)),
        scale=tuple(1 / (255 * deviation) for deviation in (0.229, 0.224, 0.225)),
    ),
}


@dataclass(frozen=True)
class Resizing:
    size: tuple[int, int] | None = None
    method: str | None = None
    never: bool = False


@dataclass(frozen=True)
class Choices:
    """What the command line says about images. Where it is silent, the source decides."""

    preprocess: str | None = None
    mean: tuple[float, ...] | Path | None = None
    scale: tuple[float, ...] | None = None
    resize: Resizing | None = None


@dataclass(frozen=True)
class Preprocessing:
    """Resize, crop the centre, then apply the convention, whose mean image has had the same crop."""

    spec: Input
    channels: int
    size: Size
    crop: Size
    method: str
    convention: Convention

    @classmethod
    def of(cls, spec: Input, choices: Choices, stored_mean: Array | None) -> Self:
        (height, width, channels), source, resize = _layout(spec), spec.transform, choices.resize or Resizing()
        convention = _convention(spec, choices, stored_mean, channels)
        convention.check_suits(channels)
        size: Size = (None, None) if source.center_crop else (height, width)
        # A database's images have the size of their mean.
        if isinstance(convention.mean, np.ndarray):
            size = convention.mean.shape[:2]
        elif stored_mean is not None and stored_mean.ndim == 3:
            size = stored_mean.shape[1:]
        size = resize.size or (source.center_crop and source.size) or size
        size, crop = ((None, None), (None, None)) if resize.never else (size, (height, width))
        if isinstance(convention.mean, np.ndarray):
            if convention.mean.shape[:2] not in (size, crop):
                raise ValueError(
                    f"the mean image is {_shown(convention.mean.shape[:2])}, but the images are {_shown(size)}. "
                    "Resize them to its size, or give --mean a number for each channel"
                )
            convention = replace(convention, mean=_centre(convention.mean, crop, "the mean image"))
        return cls(spec, channels, size, crop, resize.method or ("opencv" if source.bgr else "nearest"), convention)

    def sample(self, image: Image.Image) -> Array:
        """Return a batch of one."""
        size = self.size[0] or image.height, self.size[1] or image.width
        pixels = _centre(_resized(image.convert(MODES[self.channels]), *size, self.method), self.crop, "it")
        sample = self.convention.numbers(pixels)
        if len(self.spec.shape) == 3:
            return sample[None, ..., 0]
        return sample[None] if self.spec.channels_last else np.moveaxis(sample, -1, 0)[None]

    def describe(self) -> str:
        steps = [f"resized to {_shown(self.size)} ({self.method})" if any(self.size) else "not resized"]
        steps += [f"cropped to the central {_shown(self.crop)}"] * (any(self.crop) and self.crop != self.size)
        return ", ".join([*steps, self.convention.describe(self.channels)])


def _layout(spec: Input) -> tuple[int | None, int | None, int]:
    """Return (height, width, channels)."""
    sample = spec.shape[1:]
    if len(sample) == 2:
        return sample[0], sample[1], 1
    if len(sample) == 3:
        height, width, channels = sample if spec.channels_last else (*sample[1:], sample[0])
        if channels in MODES:
            return height, width, channels
    raise ValueError(f"the input {show_shape(spec.shape)} is no image with 1, 3 or 4 channels: give .npy, .npz or .csv")


def _convention(spec: Input, choices: Choices, stored_mean: Array | None, channels: int) -> Convention:
    source = spec.transform
    convention = Convention(source.bgr, source.mean or (0.0,), (source.scale,))
    if choices.preprocess:
        convention = CONVENTIONS[choices.preprocess]
    elif source.mean_file and not choices.mean:
        if stored_mean is None:
            raise ValueError(
                f"the source subtracts the mean image {source.mean_file!r}, which was not found when translating. "
                "Give it with --mean, or choose --preprocess"
            )
        convention = replace(convention, mean=_as_mean(stored_mean, channels, "the folder's mean image"))
    if isinstance(choices.mean, Path):
        convention = replace(convention, mean=_as_mean(_read_mean(choices.mean), channels, str(choices.mean)))
    elif choices.mean:
        convention = replace(convention, mean=choices.mean)
    return replace(convention, scale=choices.scale or convention.scale)


def _read_mean(path: Path) -> Array:
    if path.suffix.lower() not in (".npy", ".npz"):
        from nnlib.data import binaryproto  # protobuf is slow to import

        return binaryproto.read(path)
    try:
        return numpy_files.read(path, "mean", or_the_only_one=True)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _as_mean(array: Array, channels: int, what: str) -> tuple[float, ...] | Array:
    """Return a number for each channel, or an image as (height, width, channels)."""
    mean = np.array(array[0] if array.ndim == 4 and len(array) == 1 else array, "float32")
    if mean.size in (1, channels):
        return tuple(mean.ravel().tolist())
    if mean.ndim == 3 and len(mean) == channels:
        return np.moveaxis(mean, 0, -1)
    if mean.ndim in (2, 3) and np.atleast_3d(mean).shape[-1] == channels:
        return np.atleast_3d(mean)
    raise ValueError(f"{what} has shape {array.shape}, not ({channels}, height, width) or ({channels},)")


def _shown(size: Size) -> str:
    return " x ".join(str(side or "any") for side in size)


def _centre(image: Array, crop: Size, what: str) -> Array:
    height, width = crop[0] or image.shape[0], crop[1] or image.shape[1]
    top, left = (image.shape[0] - height) // 2, (image.shape[1] - width) // 2
    if min(top, left) < 0:
        raise ValueError(f"{what} is {_shown(image.shape[:2])}, too small for a crop of {_shown(crop)}. See --resize")
    return image[top : top + height, left : left + width]


def _resized(image: Image.Image, height: int, width: int, method: str) -> Array:
    """Return (height, width, channels)."""
    if (height, width) == (image.height, image.width):
        return np.atleast_3d(np.asarray(image))
    if method == "opencv":
        return _resized_as_by_opencv(np.atleast_3d(np.asarray(image)), height, width)
    return np.atleast_3d(np.asarray(image.resize((width, height), Image.Resampling[method.upper()])))


def _resized_as_by_opencv(pixels: Array, height: int, width: int) -> Array:
    """Mix the four nearest pixels, in 11-bit fixed point. Pillow's bilinear averages all that a new pixel covers."""
    (rows, row_weights), (columns, column_weights) = _taps(pixels.shape[0], height), _taps(pixels.shape[1], width)
    mixed = np.zeros((height, width, pixels.shape[2]), "int32")
    for row, row_weight in zip(rows, row_weights, strict=True):
        lines = pixels.take(row, axis=0)
        left, right = (lines.take(c, axis=1) * w[:, None] for c, w in zip(columns, column_weights, strict=True))
        mixed += ((left + right) >> 4) * row_weight[:, None, None] >> 16
    return ((mixed + 2) >> 2).astype("uint8")


def _taps(old: int, new: int) -> tuple[Array, Array]:
    """Return the two neighbours of each new pixel, and their weights out of 2048."""
    places = ((np.arange(new) + 0.5) * (old / new) - 0.5).astype("float32")
    before = np.floor(places)
    weights = np.rint(2048 * np.stack([1 - (places - before), places - before])).astype("int32")
    return np.stack([before, before + 1]).astype(int).clip(0, old - 1), weights
