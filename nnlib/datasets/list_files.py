"""Caffe's lists: of images with their labels, and of HDF5 files."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnlib.common.arrays import Array
from nnlib.data import named_paths, text_files
from nnlib.data.file_errors import name_file_in_errors

_IMAGE_AND_LABEL = re.compile(r"(?P<name>.*?)\s*[\s,;]\s*(?P<label>[-+]?\d{1,9})(\.0*)?")


@dataclass(frozen=True)
class PathFinder:
    """Follows the paths that a net or a list holds."""

    folders: Sequence[Path]
    is_trusted: bool = False
    """The user has named the list, so it may lead anywhere."""

    def look_for(self, name: str, fits: Callable[[Path], bool] = os.path.isfile) -> Path | None:
        return named_paths.find_path(name, self.folders, named_paths.list_ancestors(self.folders), fits)

    def find(self, name: str, fits: Callable[[Path], bool] = os.path.isfile) -> Path:
        path = self.look_for(name, fits)
        if path is None:
            raise ValueError(f"{name!r} is neither there nor beside the file that names it")
        self.check_near(name, path)
        return path

    def check_near(self, name: str, path: Path) -> None:
        if not self.is_trusted and not named_paths.lies_near(path, self.folders):
            raise ValueError(
                f"{name!r} lies outside the net's folder and the working directory, and so is not read. Name the data "
                "yourself, as in `model.py train PATH`"
            )

    def from_list(self, file: Path) -> "PathFinder":
        return PathFinder([file.parent, *self.folders], self.is_trusted)


def is_hdf5(name: str) -> bool:
    return name.lower().endswith((".h5", ".hdf5", ".hdf"))


def read_entries(file: Path) -> Iterator[tuple[int, str]]:
    """Yield each filled line with its number."""
    with text_files.open_utf8(file) as text:
        yield from ((number, line.strip()) for number, line in enumerate(text, 1) if line.strip())


def read_file_list(file: Path, finder: PathFinder) -> list[Path]:
    with name_file_in_errors(file):
        finder = finder.from_list(file)
        paths = []
        for _, line in read_entries(file):
            # Caffe splits at any white space, but a name may have some.
            is_one_name = finder.look_for(line) is not None
            paths += [finder.find(name) for name in ([line] if is_one_name else line.split())]
        if not paths:
            raise ValueError("it lists no file")
        return paths


def read_image_list(
    file: Path, root_folder: str, finder: PathFinder, most: int | None = None
) -> tuple[list[str], Array]:
    """Return the paths and labels of the first `most` images, or of all."""
    with name_file_in_errors(file):
        names = []
        labels = []
        for number, line in read_entries(file):
            match = _IMAGE_AND_LABEL.fullmatch(line)
            if not match or not match["name"]:
                raise ValueError(f"line {number} must hold a path and the number of a class, not {line[:80]!r}")
            names.append(match["name"].strip('"').replace("\\", "/"))
            labels.append(int(match["label"]))
            if len(names) == most:
                break
        if not names:
            raise ValueError("it lists no image")
        return _locate_images(names, root_folder.replace("\\", "/"), finder.from_list(file)), np.array(labels)


def _locate_images(names: list[str], root_folder: str, finder: PathFinder) -> list[str]:
    """Find all images from one folder, by their whole paths. A bare name could be that of another class's image."""
    bases = [*finder.folders, Path(), *named_paths.list_ancestors(finder.folders)]
    # Caffe joins the two as text. A root that was left behind on another machine may be the list's own folder.
    roots = dict.fromkeys([root_folder, root_folder and f"{root_folder}/", ""])
    places = [(base, root) for root in roots for base in bases]
    base, root = next(
        (place for name in names[:100] for place in places if os.path.isfile(place[0] / (place[1] + name))),  # noqa: PTH113
        (Path(), root_folder),
    )
    paths = [str(base / (root + name)) for name in names]
    for name, path in zip(names, paths, strict=True):
        finder.check_near(name, Path(path))
    return paths
