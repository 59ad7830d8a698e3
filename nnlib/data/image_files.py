"""Finding and decoding image files."""

import contextlib
import functools
import io
import os
import re
import struct
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageMode, ImageOps, UnidentifiedImageError

from nnlib.common.arrays import Array
from nnlib.data.file_errors import name_file_in_errors

# Pillow knows more, but would hand PostScript to another program, and claims endings such as .h5.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM", "TGA")
_DAMAGE_ERRORS = (OSError, SyntaxError, EOFError, struct.error, TypeError, LookupError, OverflowError, RuntimeError)
_ENDINGS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_MAX_ERRORS_SHOWN = 10

_File = TypeVar("_File", Path, str)


@functools.cache
def _formats_by_suffix() -> dict[str, str]:
    return {suffix: name for suffix, name in Image.registered_extensions().items() if name in _FORMATS}


def natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a key by which 2.png comes before 10.png."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"  # which unpacking a Mac's archive leaves behind


def find_images(folder: Path, notes: list[str]) -> list[Path]:
    """Return the images in a folder and its sub-folders, in natural order."""
    return list(map(Path, walk_images(folder, notes, natural_sort_key)))


def has_image_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in _formats_by_suffix()


def walk_files(
    folder: Path, skips: Callable[[str], bool], skipped: list[str], sort_key: Callable[[str], Any] = str
) -> Iterator[str]:
    """Yield the paths as text, with each folder's names sorted. What `skips` by its name is added to `skipped`."""

    def search(parent: str, ancestors: set[str]) -> Iterator[str]:
        for name in sorted(os.listdir(parent or "."), key=sort_key):
            path = os.path.join(parent, name)
            if skips(name):
                skipped.append(path)
            elif os.path.isdir(path) and os.path.realpath(path) not in ancestors:  # a link may lead back up
                yield from search(path, ancestors | {os.path.realpath(path)})
            else:
                yield path

    return search("" if folder == Path() else str(folder), {os.path.realpath(folder)})


def walk_images(folder: Path, notes: list[str], sort_key: Callable[[str], Any] = str) -> Iterator[str]:
    """Yield the paths as text, with each folder's names sorted by `sort_key`. The notes are added at the end."""
    skipped: list[str] = []

    def select_images() -> Iterator[str]:
        for path in walk_files(folder, is_hidden, skipped, sort_key):
            if has_image_suffix(path):
                yield path
            else:
                skipped.append(path)

    files = select_images()
    first = next(files, None)
    if first is None:
        raise ValueError(f"{folder} holds no images. Name .npy, .npz and .csv files themselves")
    yield first
    yield from files
    if skipped:
        names = ", ".join(os.path.relpath(path, folder) for path in skipped[:3])
        if len(skipped) > 3:
            names += ", ..."
        notes.append(f"In {folder}, skipped what is hidden or no image ({len(skipped):,}): {names}")


@contextlib.contextmanager
def _open_image(file: Path | bytes) -> Iterator[Image.Image]:
    with io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as stream:
        try:
            yield Image.open(stream, formats=list(dict.fromkeys(_formats_by_suffix().values())))
        except UnidentifiedImageError as error:
            may_be_image = isinstance(file, bytes) or has_image_suffix(file.name)
            hint = "" if may_be_image else ", and its name does not end in .npy, .npz or .csv"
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


def _orientation_of(image: Image.Image) -> int:
    """Return EXIF's number: 1 is upright, and from 5 on the height and width change places."""
    exif = Image.Image.getexif(image)  # PNG's own method would decode the pixels
    orientation = exif.get(ExifTags.Base.Orientation, 1)
    return orientation if orientation in range(2, 9) else 1


class ImageHeader(NamedTuple):
    orientation: int
    has_transparency: bool
    is_grey: bool
    stored_size: tuple[int, int]
    """Height and width, as `read` gives them with `upright=False`."""
    upright_size: tuple[int, int]

    @property
    def is_turned(self) -> bool:
        return self.orientation != 1


def _sizes_of(image: Image.Image) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the stored and the upright size. Pillow always turns a TIFF, and may report its size as turned."""
    tags = getattr(image, "tag_v2", None)
    size = (tags[ExifTags.Base.ImageLength], tags[ExifTags.Base.ImageWidth]) if tags else (image.height, image.width)
    upright = size[::-1] if _orientation_of(image) >= 5 else size
    return upright if tags else size, upright


def read_header(file: Path | bytes, must_be_whole: bool = False) -> ImageHeader:
    """Check that an image can be read. With `must_be_whole`, decode one that does not end as its format does."""
    with _open_image(file) as image:
        if np.dtype(ImageMode.getmode(image.mode).typestr).itemsize > 1:
            raise ValueError(f"it has more than 8 bits a channel (mode {image.mode}): scale it yourself, as a .npy")
        is_grey = image.mode in ("1", "L")
        header = ImageHeader(_orientation_of(image), image.has_transparency_data, is_grey, *_sizes_of(image))
        if must_be_whole and not _has_its_ending(image):
            image.load()
        return header


def _has_its_ending(image: Image.Image) -> bool:
    ending = _ENDINGS.get(image.format or "")
    if ending is None:
        return False
    stream = image.fp  # type: ignore[attr-defined]
    stream.seek(-len(ending), os.SEEK_END)
    return stream.read() == ending


def read(file: Path | bytes, upright: bool = True, grey: bool = False) -> Image.Image:
    """Decode an image, and turn it upright as a viewer does. With `grey`, a JPEG gives only its brightness."""
    with _open_image(file) as image:
        if grey:
            image.draft("L", None)
        if upright and _orientation_of(image) != 1:
            ImageOps.exif_transpose(image, in_place=True)
        image.load()
        return image


def check_each(files: Iterable[_File], check: Callable[[_File], object]) -> None:
    """Check every file, so that unreadable images are named together, and not an hour into the run."""
    errors = []
    for file in files:
        try:
            with name_file_in_errors(Path(file)):
                check(file)
        except ValueError as error:
            errors.append(str(error))
    if len(errors) > _MAX_ERRORS_SHOWN:
        errors[_MAX_ERRORS_SHOWN:] = [f"and {len(errors) - _MAX_ERRORS_SHOWN:,} more"]
    if errors:
        raise ValueError("\n".join(errors))


def checksum_names(files: Iterable[str], labels: Array | None) -> int:
    """Return a checksum that outlasts moving the images' folder, and mending one of them."""
    total = 0 if labels is None else zlib.crc32(labels.astype("<i8").data)
    for file in files:
        total = zlib.crc32(os.fsencode(os.path.basename(file)), total)
    return total
