"""Finding and decoding image files."""

import contextlib
import functools
import os
import re
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageMode, ImageOps, UnidentifiedImageError

# Pillow knows more, but would hand PostScript to another program, and claims endings such as .h5.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM", "TGA")
_DAMAGE_ERRORS = (OSError, SyntaxError, EOFError, struct.error, TypeError, LookupError, OverflowError, RuntimeError)


@functools.cache
def _formats_by_suffix() -> dict[str, str]:
    return {suffix: name for suffix, name in Image.registered_extensions().items() if name in _FORMATS}


def _natural_sort_key(path: Path) -> tuple[list[str | int], str]:
    """Return a key by which 2.png comes before 10.png."""
    parts = re.split(r"([0-9]+)", path.name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path.name


def find_images(folder: Path, notes: list[str]) -> list[Path]:
    """Return the images in a folder and its sub-folders, in natural order."""
    files: list[Path] = []
    skipped: list[Path] = []

    def search(parent: Path, ancestors: set[Path]) -> None:
        for path in sorted(parent.iterdir(), key=_natural_sort_key):
            if path.name.startswith("."):
                skipped.append(path)
            elif path.is_dir() and path.resolve() not in ancestors:  # a link may lead back up
                search(path, ancestors | {path.resolve()})
            elif path.suffix.lower() in _formats_by_suffix():
                files.append(path)
            else:
                skipped.append(path)

    search(folder, {folder.resolve()})
    if not files:
        raise ValueError(f"{folder} holds no images. Name .npy, .npz and .csv files themselves")
    if skipped:
        names = ", ".join(os.path.relpath(path, folder) for path in skipped[:3])
        if len(skipped) > 3:
            names += ", ..."
        notes.append(f"In {folder}, skipped what is hidden or no image ({len(skipped):,}): {names}")
    return files


@contextlib.contextmanager
def _open_image(file: Path) -> Iterator[Image.Image]:
    with file.open("rb") as stream:
        try:
            yield Image.open(stream, formats=list(dict.fromkeys(_formats_by_suffix().values())))
        except UnidentifiedImageError as error:
            has_image_suffix = file.suffix.lower() in _formats_by_suffix()
            hint = "" if has_image_suffix else ", and its name does not end in .npy, .npz or .csv"
            raise ValueError(f"it is not an image that can be read{hint}") from error
        except Image.DecompressionBombError as error:
            raise ValueError(f"it is too large. {error}") from error
        except _DAMAGE_ERRORS as error:
            raise ValueError(f"it is damaged ({error})") from error


@contextlib.contextmanager
def ignore_pillow_warnings() -> Iterator[None]:
    """Silence Pillow's warnings of odd metadata and palettes, which do not name the file."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        yield


def _needs_exif_transpose(image: Image.Image) -> bool:
    exif = Image.Image.getexif(image)  # PNG's own method would decode the pixels
    return exif.get(ExifTags.Base.Orientation, 1) in range(2, 9)


class ImageHeader(NamedTuple):
    is_turned: bool
    has_transparency: bool


def read_header(file: Path) -> ImageHeader:
    """Check that an image can be read, without decoding its pixels."""
    with _open_image(file) as image:
        if np.dtype(ImageMode.getmode(image.mode).typestr).itemsize > 1:
            raise ValueError(f"it has more than 8 bits a channel (mode {image.mode}): scale it yourself, as a .npy")
        return ImageHeader(_needs_exif_transpose(image), image.has_transparency_data)


def read(file: Path) -> Image.Image:
    """Decode an image, and turn it upright as a viewer does."""
    with _open_image(file) as image:
        if _needs_exif_transpose(image):
            ImageOps.exif_transpose(image, in_place=True)
        image.load()
        return image
