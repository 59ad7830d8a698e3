"""The images of Caffe's Data and ImageData layers, and what their transform_param does to them."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nnlib.common.arrays import Array, Generator
from nnlib.data import image_files
from nnlib.data.file_errors import name_file_in_errors
from nnlib.data.preprocessing import PILLOW_MODES, resize_image
from nnlib.data.sources import DataLayer
from nnlib.datasets import databases
from nnlib.datasets.read_ahead import decode_each

Sizes = tuple[int, ...]


def crop_and_mirror(images: Sequence[Array], crop: Sizes, mirror: bool, rng: Generator, training: bool) -> Array:
    """Return a batch of (channels, height, width). As in Caffe, only the crop's place depends on the phase."""
    samples = []
    for image, (down, across, flip) in zip(images, rng.random((len(images), 3)), strict=True):
        if crop:
            spare_rows = image.shape[1] - crop[0]
            spare_columns = image.shape[2] - crop[1]
            top = int(down * (spare_rows + 1)) if training else spare_rows // 2
            left = int(across * (spare_columns + 1)) if training else spare_columns // 2
            image = image[:, top : top + crop[0], left : left + crop[1]]
        samples.append(image[..., ::-1] if mirror and flip < 0.5 else image)
    return stack_images(samples)


def stack_images(samples: Sequence[Array]) -> Array:
    if other := next((sample.shape for sample in samples if sample.shape != samples[0].shape), None):
        raise ValueError(
            f"images of {samples[0].shape} and {other} cannot share a batch. Resize them, or use a batch size of 1"
        )
    return np.stack(samples)


def _count_channels(header: image_files.ImageHeader, is_color: bool | None) -> int:
    if is_color is not None:
        return 3 if is_color else 1
    if header.has_transparency:
        return 4
    return 1 if header.is_grey else 3


def _as_planes(image: Image.Image, channels: int, size: Sequence[int] | None = None) -> Array:
    """Return the pixels as OpenCV gives them to Caffe: a plane for each channel, blue first."""
    image = image.convert(PILLOW_MODES[channels])
    height, width = size or (image.height, image.width)
    planes = np.moveaxis(resize_image(image, height, width, "opencv"), -1, 0)
    return planes if channels == 1 else planes[[2, 1, 0, 3][:channels]]


class CaffeImages(ABC):
    """Images with a label each, as a data layer gives them."""

    is_transformed = True
    labels: Array
    checksum: int

    def __init__(self, layer: DataLayer, mean: Array | None) -> None:
        self._layer = layer
        self._crop = (layer.crop_size, layer.crop_size) if layer.crop_size else ()
        self._has_mean_image = mean is not None
        self._mean = np.array(layer.mean_value or [0], "float32")[:, None, None] if mean is None else mean
        self.sample_shapes: set[Sizes] = set()
        """After the crop."""

    @abstractmethod
    def _read_images(self, rows: Array) -> list[Array]: ...

    @abstractmethod
    def name_sample(self, row: int) -> str: ...

    def _add_shape(self, shape: Sizes) -> None:
        """Refuse an image that Caffe could not transform."""
        if self._has_mean_image and shape != self._mean.shape:
            raise ValueError(f"it is {shape}, but the mean image is {self._mean.shape}")
        if len(self._mean) not in (1, shape[0]):
            raise ValueError(f"it has {shape[0]} channels, but there are {len(self._mean)} mean values")
        if min(shape[1:]) < self._layer.crop_size:
            raise ValueError(f"it is {shape}, too small for a crop_size of {self._layer.crop_size}")
        self.sample_shapes.add((shape[0], *(self._crop or shape[1:])))

    def __len__(self) -> int:
        return len(self.labels)

    def permute(self, rng: Generator) -> Array:
        return rng.permutation(len(self))

    def read_tops(self, rows: Array, rng: Generator, training: bool) -> dict[str, Array]:
        layer = self._layer
        images = self._read_images(rows)
        if self._has_mean_image:  # it is cropped and mirrored with the image
            images = [image - self._mean for image in images]
        mirrors = layer.mirror and (training or layer.phase == "TEST")
        batch = crop_and_mirror(images, self._crop, mirrors, rng, training).astype("float32", copy=False)
        if not self._has_mean_image:
            batch -= self._mean
        batch *= np.float32(layer.scale)
        return dict(zip(layer.tops, (batch, self.labels[rows]), strict=False))


def read_record_shape(datum: Any, is_color: bool | None) -> Sizes:
    if not datum.encoded:
        return datum.channels, datum.height, datum.width
    header = image_files.read_header(datum.data, must_be_whole=True)
    # OpenCV heeds a JPEG's orientation only where it converts the colours.
    size = header.stored_size if is_color is None else header.upright_size
    return _count_channels(header, is_color), *size


class DatabaseImages(CaffeImages):
    def __init__(self, layer: DataLayer, mean: Array | None, path: Path) -> None:
        super().__init__(layer, mean)
        self._path = path
        self._keys: list[bytes] = []
        self._is_encoded = False
        self.checksum = 0
        with name_file_in_errors(path):
            self._database = databases.open_database(path)
            self.labels = np.fromiter(self._scan(), "int64")
            if not self._keys:
                raise ValueError("it holds no records")

    def _scan(self) -> Iterator[int]:
        """Check every record, and yield its label."""
        for key, contents in self._database.items():
            try:
                datum = databases.parse_record(contents)
                self._add_shape(read_record_shape(datum, self._layer.is_color))
                if datum.float_data and not np.isfinite(databases.read_raw_values(datum)).all():
                    raise ValueError("it holds a value that is not finite")
            except ValueError as error:
                raise ValueError(f"{databases.name_record(key)}: {error}") from error
            self._keys.append(key)
            self._is_encoded |= datum.encoded
            # Without the pixels, so that a run can go on once a damaged image is mended.
            self.checksum = zlib.crc32(b"%b %d" % (key, datum.label), self.checksum)
            yield datum.label

    def name_sample(self, row: int) -> str:
        return f"{self._path}: {databases.name_record(self._keys[row])}"

    def _read_record(self, row: int) -> Array:
        try:
            datum = databases.parse_record(self._database.get(self._keys[row]))
            if not datum.encoded:
                return databases.read_raw_values(datum)
            is_color = self._layer.is_color
            channels = _count_channels(image_files.read_header(datum.data), is_color)
            return _as_planes(image_files.read(datum.data, upright=is_color is not None, grey=channels == 1), channels)
        except ValueError as error:
            raise ValueError(f"{self.name_sample(row)}: {error}") from error

    def _read_images(self, rows: Array) -> list[Array]:
        return decode_each(self._read_record, rows) if self._is_encoded else list(map(self._read_record, rows))


def read_listed_shape(file: str, layer: DataLayer) -> Sizes:
    header = image_files.read_header(Path(file), must_be_whole=True)
    return 1 if layer.is_color is False else 3, *(layer.new_size or header.upright_size)


class ListedImages(CaffeImages):
    def __init__(self, layer: DataLayer, mean: Array | None, files: list[str], labels: Array) -> None:
        super().__init__(layer, mean)
        self._files = files
        self.labels = labels
        self.checksum = image_files.checksum_names(files, labels)
        image_files.check_each(files, lambda file: self._add_shape(read_listed_shape(file, layer)))

    def name_sample(self, row: int) -> str:
        return self._files[row]

    def _read_image(self, row: int) -> Array:
        file = Path(self._files[row])
        is_grey = self._layer.is_color is False
        with name_file_in_errors(file):
            return _as_planes(image_files.read(file, grey=is_grey), 1 if is_grey else 3, self._layer.new_size)

    def _read_images(self, rows: Array) -> list[Array]:
        return decode_each(self._read_image, rows)
