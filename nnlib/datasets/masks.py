"""Images whose targets are images too: masks of classes, or pictures that the model is to make."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from nnlib.common.arrays import Array
from nnlib.common.dispatch import using
from nnlib.common.shapes import show_shape
from nnlib.data import image_files
from nnlib.data.by_name import list_names
from nnlib.data.file_errors import name_file_in_errors
from nnlib.data.preprocessing import NORMALIZATIONS, PILLOW_MODES, PixelNormalization, crop_centre, resize_image
from nnlib.data.sources import DataSource
from nnlib.datasets import caffe_images, images
from nnlib.datasets.consumer import Consumer
from nnlib.datasets.read_ahead import decode_each

_WHITE = 255
_DIMMEST_WHITE = 64
"""Masks that are nowhere so bright hold the numbers of classes."""


def _pair_files(consumer: Consumer, source: DataSource) -> tuple[list[str], list[str]]:
    """Pair by the path within each folder, without its ending. Order alone would hide a missing file."""
    by_stem: list[dict[str, str]] = []
    for folder in source.paths:
        by_stem.append({})
        for file in images.walk_images(folder, consumer):
            stem = str(Path(file).relative_to(folder).with_suffix(""))
            if by_stem[-1].setdefault(stem, file) != file:
                raise ValueError(f"{by_stem[-1][stem]} and {file} have the same name. Keep one")
    pictures, masks = by_stem
    if not pictures.keys() & masks.keys():  # all may end alike, as in 1_mask.png
        first = next(iter(pictures))
        endings = [stem.removeprefix(first) for stem in masks if stem.startswith(first)]
        ending = min(endings, key=len, default="")
        masks = {stem.removesuffix(ending): file for stem, file in masks.items()}
    if unpaired := [file for stem, file in pictures.items() if stem not in masks]:
        raise ValueError(f"{source.paths[1]} has no mask with the name of {list_names(unpaired)}")
    if spare := [file for stem, file in masks.items() if stem not in pictures]:
        consumer.add_note(f"Skipped the masks that have no image: {list_names(spare)}")
    return list(pictures.values()), [masks[stem] for stem in pictures]


def _palette_of(mask: Image.Image) -> Array | None:
    """Return its colours, unless all are grey. Programs choose the indices of those as they like."""
    colours = np.reshape(mask.getpalette("RGB") or [], (-1, 3)) if mask.mode == "P" else None
    return None if colours is None or (colours == colours[:, :1]).all() else colours


def _read_values(mask: Image.Image) -> Array | None:
    """Return a mask's palette indices or grey levels, or None if it is in colour."""
    if mask.mode == "L" or _palette_of(mask) is not None:
        return np.asarray(mask)
    pixels = np.asarray(mask.convert("RGB"))
    return pixels[..., 0] if (pixels == pixels[..., :1]).all() else None


class MaskedImages(images.ImageDataset):
    def __init__(self, consumer: Consumer, source: DataSource) -> None:
        self._target, self._form = consumer.only_target("a folder of masks")
        self._axis = -1 if consumer.only_input("a folder of images")[1].channels_last else 1
        sizes = list(self._form.shape[1:])
        self._has_channels = len(sizes) == 3
        self._channels = 1
        if self._has_channels:
            self._channels = sizes.pop(-1 if self._axis == -1 else 0) or 1
        if len(sizes) != 2:
            raise ValueError(f"the target {self._target!r} is {show_shape(self._form.shape)}, which is no image")
        self._size = sizes
        files, self._masks = _pair_files(consumer, source)
        classes = images.name_classes(consumer, source, self._form, self._axis)
        super().__init__(consumer, replace(source, classes=classes), files, may_augment=False)
        self._check_target_size()
        self._holder_of_value: dict[int, str] = {}
        """For each value in the masks, the first that has it."""
        self._colour_of_value: dict[int, tuple[int, ...]] = {}
        self._in_colour: str | None = None
        image_files.check_each(self._masks, self._scan_mask)
        if len(self._holder_of_value) == 1 and not self._in_colour:
            consumer.add_warning(f"Every pixel of every mask in {source.paths[1]} is {min(self._holder_of_value)}")
        self._divisor = 1
        self._holds_classes = self._decide_meaning()
        consumer.add_note(f"The targets in {source.paths[1]}: {self._describe_meaning()}.")

    def _check_target_size(self) -> None:
        """A target at a whole multiple or part of the input's size is scaled. Any other might be meant as a crop."""
        for own, other in zip(self._size, self.preprocessing.crop, strict=True):
            if own and other and own % other and other % own:
                raise ValueError(
                    f"the target {self._target!r} is {show_shape(self._form.shape)}, and whether a mask is to be "
                    "cropped or resized to that is not known. Give arrays or batches"
                )

    def _scan_mask(self, file: str) -> None:
        image_files.read_header(Path(file))
        mask = image_files.read(Path(file))
        if "A" in mask.getbands() and np.ptp(np.asarray(mask.getchannel("A"))):
            raise ValueError("it is transparent in places, which might be the mask or not. Save it without alpha")
        values = _read_values(mask)
        if values is None:
            self._in_colour = self._in_colour or file
            return
        palette = _palette_of(mask)
        for value in np.flatnonzero(np.bincount(values.ravel())).tolist():
            self._holder_of_value.setdefault(value, file)
            if palette is not None and value < len(palette):
                colour = tuple(palette[value].tolist())
                if self._colour_of_value.setdefault(value, colour) != colour:
                    self._in_colour = self._in_colour or file  # its indices do not mean what the others' do

    def _decide_meaning(self) -> bool:
        """Return whether the masks hold the numbers of classes, and check them if so."""
        form = self._form
        values = np.array(sorted(self._holder_of_value))
        is_picture = not form.is_sparse and not form.is_distribution and self._channels in PILLOW_MODES
        if self._in_colour and not is_picture:
            raise ValueError(
                f"{self._in_colour} is in colour, which does not tell the classes. Save all masks with one palette, "
                "or in grey with each class's number as its level"
            )
        is_white_on_black = not self._in_colour and set(values) <= {0, _WHITE} and form.ignored != _WHITE
        if is_white_on_black and form.count_classes(self._axis) == 2:
            self._divisor = _WHITE
            return True
        if self._in_colour or (is_picture and values[-1] >= _DIMMEST_WHITE):
            return False
        form.check_labels(values, lambda row: self._holder_of_value[values[row]], self._axis)
        return True

    @property
    def _follows_input(self) -> bool:
        """Whether a picture gets the input's normalization, as that of a denoiser does."""
        return not self._form.is_fraction and self._channels == self.preprocessing.channels

    @property
    def _normalization(self) -> PixelNormalization:
        return self.preprocessing.normalization if self._follows_input else NORMALIZATIONS["unit"]

    def _describe_meaning(self) -> str:
        if self._holds_classes:
            return "black is class 0 and white class 1" if self._divisor > 1 else "each pixel is the number of a class"
        return self._normalization.describe(self._channels)

    def _read_mask(self, row: int, size: tuple[int, ...]) -> Array:
        """Return (height, width, channels), resized and cropped as its image is."""
        preprocessing = self.preprocessing
        mask = image_files.read(Path(self._masks[row]))
        if self._holds_classes:
            values = _read_values(mask)
            if values is None:
                raise ValueError("it is in colour now")
            mask = Image.fromarray(values // self._divisor)
        else:
            mask = mask.convert(PILLOW_MODES[self._channels])
        method = "nearest" if self._holds_classes else preprocessing.method
        if any(preprocessing.crop) and preprocessing.crop != preprocessing.size:
            height, width = preprocessing.size[0] or mask.height, preprocessing.size[1] or mask.width
            pixels = crop_centre(resize_image(mask, height, width, method), preprocessing.crop, "it")
            mask = Image.fromarray(np.rint(pixels).astype("uint8").squeeze())
        return resize_image(mask, size[0], size[1], method)

    def read_targets(self, rows: Array, images: Array) -> dict[str, Array]:
        image_size = images.shape[1:3] if self._axis == -1 else images.shape[-2:]
        size = tuple(own or other for own, other in zip(self._size, image_size, strict=True))

        def decode(row: int) -> Array:
            with name_file_in_errors(Path(self._masks[row])), using(self._mode):
                return self._read_mask(row, size)

        masks = caffe_images.stack_images(decode_each(decode, rows))
        if self._holds_classes:
            labels = masks[..., 0]
            return {self._target: self._form.encode(labels, self._axis) if self._has_channels else labels}
        values = self._normalization.normalize(masks)
        if not self._follows_input:
            values = np.minimum(values, 1)  # 255 times the float nearest to 1 / 255 may round up
        return {self._target: np.moveaxis(values, -1, self._axis) if self._has_channels else values[..., 0]}
