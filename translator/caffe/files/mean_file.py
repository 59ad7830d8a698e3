"""The mean image that a data layer names."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nnlib.common.arrays import Array
from nnlib.data import binaryproto
from translator.caffe.files import paths


@dataclass(frozen=True)
class Mean:
    image: Array | None
    """(channels, height, width)"""
    problem: str = ""
    """Why there is none."""


def finder(naming: Sequence[Path]) -> Callable[[str], Mean]:
    """Return what looks up a name from the files `naming`. It reads a file once, however its path is spelled."""
    read = functools.cache(_read)

    @functools.cache
    def find(name: str) -> Mean:
        if not (path := paths.find(name, naming)):
            return Mean(None, "is neither there nor beside the net")
        if not paths.is_near(path, naming):
            return Mean(None, "lies outside the net's folder and the working directory, and so is not read")
        return read(path.resolve())

    return find


def _read(path: Path) -> Mean:
    try:
        return Mean(binaryproto.read(path))
    except ValueError as error:
        # This goes into the folder's README, which should not tell where the file lies on this machine.
        return Mean(None, f"cannot be used ({str(error).replace(str(path), 'it')})")
