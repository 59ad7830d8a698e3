"""Preprocessing an image for a model: resizing, cropping and normalizing its pixels."""

import io
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from nnlib.common.arrays import Array
from nnlib.common.dtypes import DType
from nnlib.common.shapes import show_shape
from nnlib.data import numpy_files
from nnlib.data.image_options import ImageOptions, ResizeOption
from nnlib.reference.photographs import find_neighbours, interpolate_pixels
from nnlib.storage.manifest import ImageTransform, Input

Size = tuple[int | None, ...]
"""Height and width. None leaves that side as it is."""

PILLOW_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class PixelNormalization:
    """Pixels from 0 to 255 become (pixel - mean) * scale. Both broadcast against (height, width, channels)."""

    bgr: bool = False
    mean: tuple[float, ...] | Array = (0.0,)
    scale: tuple[float, ...] = (1.0,)

    def normalize(self, pixels: Array) -> Array:
        return (self._swap_red_and_blue(pixels) - np.asarray(self.mean, "float32")) * np.asarray(self.scale, "float32")

    def denormalize(self, values: Array) -> Array:
        """Undo `normalize`. At another size than a mean image's, its average colour stands in."""
        mean = np.asarray(self.mean, "float32")
        if mean.ndim == 3 and mean.shape[:2] != values.shape[:2]:
            mean = mean.mean(axis=(0, 1), dtype="float64")
        return self._swap_red_and_blue(values / np.asarray(self.scale, "float32") + mean)

    def _swap_red_and_blue(self, image: Array) -> Array:
        """Convert between RGB and the model's order of colours, either way."""
        channels = image.shape[-1]
        if not self.bgr or channels == 1:
            return image
        return image[..., [2, 1, 0, 3][:channels]]

    def check_channels(self, channels: int) -> None:
        count = max(np.shape(self.mean)[-1], len(self.scale))
        if count not in (1, channels):
            raise ValueError(f"the mean or scale is for {count} channels, but the images have {channels}")

    def describe(self, channels: int) -> str:
        order = "BGRA" if self.bgr else "RGBA"
        steps = [f"{'grey' if channels == 1 else order[:channels]} from 0 to 255"]
        mean = "the mean image" if isinstance(self.mean, np.ndarray) else _format_numbers(self.mean)
        if mean != "0":
            steps.append(f"less {mean}")
        if self.scale != (1,):
            steps.append(f"times {_format_numbers(self.scale)}")
        return ", ".join(steps)


def _format_numbers(numbers: tuple[float, ...]) -> str:
    texts = ", ".join(f"{number:g}" for number in numbers)
    return f"({texts})" if len(numbers) > 1 else texts


NORMALIZATIONS = {
    "raw": PixelNormalization(),
    "unit": PixelNormalization(scale=(1 / 255,)),
    "tf": PixelNormalization(mean=(127.5,), scale=(1 / 127.5,)),
    "caffe": PixelNormalization(bgr=True, mean=(103.939, 116.779, 123.68)),
    "torch": PixelNormalization(
        mean=tuple(255 * mean for mean in (0.485, 0.456, 0.406)),
        scale=tuple(1 / (255 * deviation) for deviation in (0.229, 0.224, 0.225)),
    ),
}


@dataclass(frozen=True)
class Preprocessing:
    """Resizes an image, crops its centre, and normalizes it. A mean image has had the same crop."""

    spec: Input
    channels: int
    size: Size
    crop: Size
    method: str
    normalization: PixelNormalization

    @classmethod
    def choose(cls, spec: Input, options: ImageOptions, stored_mean: Array | None, crops: bool = True) -> Self:
        """Combine the options with the source's transform. `stored_mean` is the source's mean image."""
        height, width, channels = _image_shape_of(spec)
        resize = options.resize or ResizeOption()
        normalization = _choose_normalization(spec, options, stored_mean, channels)
        normalization.check_channels(channels)
        size: Size = (None, None)
        crop: Size = (None, None)
        if not resize.never:
            crop = (height, width)
            size = resize.size or _choose_size(spec.transform, crop, normalization, stored_mean)
        if not crops:
            crop = (None, None)
        mean = normalization.mean
        if isinstance(mean, np.ndarray):
            if mean.shape[:2] not in (size, crop):
                raise ValueError(
                    f"the mean image is {_format_size(mean.shape[:2])}, but the images are {_format_size(size)}. "
                    "Resize them to its size, or give --mean a number for each channel"
                )
            normalization = replace(normalization, mean=crop_centre(mean, crop, "the mean image"))
        method = resize.method or ("opencv" if spec.transform.bgr else "nearest")
        return cls(spec, channels, size, crop, method, normalization)

    def apply(self, image: Image.Image) -> Array:
        """Return the image as a batch of one, in the input's layout."""
        height = self.size[0] or image.height
        width = self.size[1] or image.width
        mode = PILLOW_MODES[self.channels]
        pixels = resize_image(image if image.mode == mode else image.convert(mode), height, width, self.method)
        if self.spec.dtype is DType.INTEGER:
            pixels = np.rint(pixels)
        sample = self.normalization.normalize(crop_centre(pixels, self.crop, "it"))
        if len(self.spec.shape) == 3:
            return sample[None, ..., 0]
        return sample[None] if self.spec.channels_last else np.moveaxis(sample, -1, 0)[None]

    def size_for(self, size: tuple[int, int]) -> tuple[int, ...]:
        """Return the height and width that an image of this size gets, or raise ValueError if it is too small."""
        resized = [new or old for new, old in zip(self.size, size, strict=True)]
        return crop_centre(np.empty((*resized, 0)), self.crop, "it").shape[:2]

    def describe(self) -> str:
        steps = [f"resized to {_format_size(self.size)} ({self.method})" if any(self.size) else "not resized"]
        if any(self.crop) and self.crop != self.size:
            steps.append(f"cropped to the central {_format_size(self.crop)}")
        steps.append(self.normalization.describe(self.channels))
        return ", ".join(steps)


def _choose_size(
    transform: ImageTransform, crop: Size, normalization: PixelNormalization, stored_mean: Array | None
) -> Size:
    """Return the size to which the source resized its images before the crop."""
    if transform.center_crop and transform.size:
        return transform.size
    # A database's images have the size of their mean.
    if isinstance(normalization.mean, np.ndarray):
        return normalization.mean.shape[:2]
    if stored_mean is not None and stored_mean.ndim == 3:
        return stored_mean.shape[1:]
    return (None, None) if transform.center_crop else crop


def _image_shape_of(spec: Input) -> tuple[int | None, int | None, int]:
    """Return (height, width, channels)."""
    sample = spec.shape[1:]
    if len(sample) == 2:
        return sample[0], sample[1], 1
    if len(sample) == 3:
        height, width, channels = sample if spec.channels_last else (*sample[1:], sample[0])
        if channels in PILLOW_MODES:
            return height, width, channels
    raise ValueError(f"the input {show_shape(spec.shape)} is no image with 1, 3 or 4 channels: give .npy, .npz or .csv")


def _choose_normalization(
    spec: Input, options: ImageOptions, stored_mean: Array | None, channels: int
) -> PixelNormalization:
    transform = spec.transform
    normalization = PixelNormalization(transform.bgr, transform.mean or (0.0,), (transform.scale,))
    if options.preprocess:
        normalization = NORMALIZATIONS[options.preprocess]
    elif transform.mean_file and not options.mean:
        if stored_mean is None:
            raise ValueError(
                f"the source subtracts the mean image {transform.mean_file!r}, which was not found when translating. "
                "Give it with --mean, or choose --preprocess"
            )
        normalization = replace(normalization, mean=_convert_mean(stored_mean, channels, "the folder's mean image"))
    if isinstance(options.mean, Path):
        mean = _convert_mean(_read_mean(options.mean), channels, str(options.mean))
        normalization = replace(normalization, mean=mean)
    elif isinstance(options.mean, bytes):
        mean = _convert_mean(np.load(io.BytesIO(options.mean)), channels, "the mean image")
        normalization = replace(normalization, mean=mean)
    elif options.mean:
        normalization = replace(normalization, mean=options.mean)
    return replace(normalization, scale=options.scale or normalization.scale)


def pack_mean(path: Path) -> bytes:
    """Return a mean image in a form that can be stored with the weights."""
    stream = io.BytesIO()
    np.save(stream, _read_mean(path).astype("float32"))
    return stream.getvalue()


def _read_mean(path: Path) -> Array:
    if path.suffix.lower() not in (".npy", ".npz"):
        from nnlib.data import binaryproto  # protobuf is slow to import

        return binaryproto.read(path)
    try:
        return numpy_files.read(path, "mean", or_the_only_one=True)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _convert_mean(array: Array, channels: int, what: str) -> tuple[float, ...] | Array:
    """Return a number for each channel, or an image as (height, width, channels)."""
    mean = np.array(array[0] if array.ndim == 4 and len(array) == 1 else array, "float32")
    if mean.size in (1, channels):
        return tuple(mean.ravel().tolist())
    if mean.ndim == 3 and len(mean) == channels:
        return np.moveaxis(mean, 0, -1)
    if mean.ndim in (2, 3) and np.atleast_3d(mean).shape[-1] == channels:
        return np.atleast_3d(mean)
    raise ValueError(f"{what} has shape {array.shape}, not ({channels}, height, width) or ({channels},)")


def _format_size(size: Size) -> str:
    return " x ".join(str(side or "any") for side in size)


def crop_centre(image: Array, crop: Size, what: str) -> Array:
    height = crop[0] or image.shape[0]
    width = crop[1] or image.shape[1]
    top = (image.shape[0] - height) // 2
    left = (image.shape[1] - width) // 2
    if min(top, left) < 0:
        raise ValueError(
            f"{what} is {_format_size(image.shape[:2])}, too small for a crop of {_format_size(crop)}. See --resize"
        )
    return image[top : top + height, left : left + width]


def resize_image(image: Image.Image, height: int, width: int, method: str) -> Array:
    """Return (height, width, channels)."""
    if (height, width) == (image.height, image.width):
        return np.atleast_3d(np.asarray(image))
    if method == "opencv":
        return _resize_like_opencv(np.atleast_3d(np.asarray(image)), height, width)
    if method == "tensorflow":  # as opencv, but without rounding
        places = _find_places(image.height, height), _find_places(image.width, width)
        return interpolate_pixels(*places, image.tobytes(), (image.height, image.width, len(image.getbands())))
    return np.atleast_3d(np.asarray(image.resize((width, height), Image.Resampling[method.upper()])))


def _resize_like_opencv(pixels: Array, height: int, width: int) -> Array:
    """Interpolate as cv2.resize does: between the four nearest pixels, in 11-bit fixed point.

    Pillow's bilinear method instead averages all that a new pixel covers.
    """
    rows, row_weights = _bilinear_taps(pixels.shape[0], height)
    columns, column_weights = _bilinear_taps(pixels.shape[1], width)
    mixed = np.zeros((height, width, pixels.shape[2]), "int32")
    for row, row_weight in zip(rows, row_weights, strict=True):
        lines = pixels.take(row, axis=0)
        left = lines.take(columns[0], axis=1) * column_weights[0][:, None]
        right = lines.take(columns[1], axis=1) * column_weights[1][:, None]
        mixed += (((left + right) >> 4) * row_weight[:, None, None]) >> 16
    return ((mixed + 2) >> 2).astype("uint8")


def _bilinear_taps(old: int, new: int) -> tuple[Array, Array]:
    """Return the two neighbours of each new pixel, and their weights out of 2048."""
    neighbours, share = find_neighbours(_find_places(old, new), old)
    return neighbours, np.rint(2048 * np.stack([1 - share, share])).astype("int32")


def _find_places(old: int, new: int) -> Array:
    """Return where the centre of each new pixel lies among the old ones."""
    return ((np.arange(new) + 0.5) * (old / new) - 0.5).astype("float32")
