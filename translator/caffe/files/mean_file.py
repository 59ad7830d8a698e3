"""Finding and reading the mean file that a data layer names."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nnlib.common import Array
from nnlib.data import binaryproto
from translator.caffe.files import paths


@dataclass(frozen=True)
class MeanImage:
    image: Array | None
    """(channels, height, width)"""
    problem: str = ""
    """Why `image` is None, as the end of a sentence about the file."""


def make_loader(referrers: Sequence[Path]) -> Callable[[str], MeanImage]:
    """Return a function that loads a mean file, given its path as written in one of the files `referrers`.

    It reads each file once, however its path is spelled.
    """
    read = functools.cache(_read_mean)

    @functools.cache
    def load(name: str) -> MeanImage:
        path = paths.resolve_path(name, referrers)
        if path is None:
            return MeanImage(None, "is neither there nor beside the net")
        if not paths.is_near(path, referrers):
            return MeanImage(None, "lies outside the net's folder and the working directory, and so is not read")
        return read(path.resolve())

    return load


def _read_mean(path: Path) -> MeanImage:
    try:
        return MeanImage(binaryproto.read(path))
    except ValueError as error:
        # This goes into the folder's README, which should not tell where the file lies on this machine.
        return MeanImage(None, f"cannot be used ({str(error).replace(str(path), 'it')})")
