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
_DAMAGE = (OSError, SyntaxError, EOFError, struct.error, TypeError, LookupError, OverflowError, RuntimeError)


@functools.cache
def _formats() -> dict[str, str]:
    """By ending."""
    return {suffix: name for suffix, name in Image.registered_extensions().items() if name in _FORMATS}


def _natural(path: Path) -> tuple[list[str | int], str]:
    """2.png comes before 10.png."""
    parts = re.split(r"([0-9]+)", path.name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path.name


def found_in(folder: Path, notes: list[str]) -> list[Path]:
    """Return the images in a folder and its sub-folders, in natural order."""
    files, skipped = list[Path](), list[Path]()

    def search(here: Path, above: set[Path]) -> None:
        for path in sorted(here.iterdir(), key=_natural):
            if path.name.startswith("."):
                skipped.append(path)
            elif path.is_dir() and path.resolve() not in above:  # a link may lead back up
                search(path, above | {path.resolve()})
            else:
                (files if path.suffix.lower() in _formats() else skipped).append(path)

    search(folder, {folder.resolve()})
    if not files:
        raise ValueError(f"{folder} holds no images. Name .npy, .npz and .csv files themselves")
    if skipped:
        names = ", ".join(os.path.relpath(path, folder) for path in skipped[:3]) + ", ..." * (len(skipped) > 3)
        notes.append(f"In {folder}, skipped what is hidden or no image ({len(skipped):,}): {names}")
    return files


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    with file.open("rb") as stream:
        try:
            yield Image.open(stream, formats=list(dict.fromkeys(_formats().values())))
        except UnidentifiedImageError as error:
            kind = "" if file.suffix.lower() in _formats() else ", and its name does not end in .npy, .npz or .csv"
            raise ValueError(f"it is not an image that can be read{kind}") from error
        except Image.DecompressionBombError as error:
            raise ValueError(f"it is too large. {error}") from error
        except _DAMAGE as error:
            raise ValueError(f"it is damaged ({error})") from error


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Pillow warns of odd metadata and palettes, without naming the file."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        yield


def _is_turned(image: Image.Image) -> bool:
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1) in range(2, 9)  # PNG's own would decode it


class ImageHeader(NamedTuple):
    is_turned: bool
    has_transparency: bool


def check(file: Path) -> ImageHeader:
    """Read only the header."""
    with _opened(file) as image:
        if np.dtype(ImageMode.getmode(image.mode).typestr).itemsize > 1:
            raise ValueError(f"it has more than 8 bits a channel (mode {image.mode}): scale it yourself, as a .npy")
        return ImageHeader(_is_turned(image), image.has_transparency_data)


def read(file: Path) -> Image.Image:
    """Return it upright, as a viewer shows it."""
    with _opened(file) as image:
        if _is_turned(image):
            ImageOps.exif_transpose(image, in_place=True)
        image.load()
        return image
