"""Tells from the paths on a command line what kind of data `train` and `evaluate` are given."""

from collections.abc import Sequence
from pathlib import Path

from nnlib.common.dtypes import DType
from nnlib.data.file_errors import name_file_in_errors
from nnlib.data.image_options import ImageOptions
from nnlib.data.sources import DataSource
from nnlib.datasets import list_files
from nnlib.storage.manifest import Manifest

_LIST_SUFFIXES = (".txt", ".lst", ".list")


def find_source(
    paths: Sequence[Path], manifest: Manifest, options: ImageOptions, classes: Sequence[str]
) -> DataSource | None:
    """Return the data set that the paths stand for, or None if they are files of arrays."""
    kind = _kind_of(paths, manifest)
    if kind is None:
        return None
    if options != ImageOptions() and not kind.startswith("image"):
        raise ValueError(f"{paths[0]} is read as Caffe would read it. --preprocess and the like are for image files")
    return DataSource(kind, tuple(paths), options, tuple(classes))


def _kind_of(paths: Sequence[Path], manifest: Manifest) -> str | None:
    from nnlib.datasets.databases import is_database  # protobuf is slow to import

    if any(spec.dtype is DType.STRING for spec in manifest.inputs.values()):
        return None
    folders = [path for path in paths if path.is_dir()]
    if len(paths) == 1 and folders:
        return "caffe_database" if is_database(paths[0]) else "image_folder"
    if len(paths) == len(folders) == 2 and not any(map(is_database, paths)):
        return "image_masks"
    if folders:
        raise ValueError(
            f"{folders[0]} is a folder. Give one with a sub-folder for each class, one of images and one of masks, or "
            "one database. To pair images with other labels, list them in a .txt file"
        )
    if len(paths) > 1:
        return None
    if list_files.is_hdf5(paths[0].name):
        return "hdf5_files"
    if paths[0].suffix.lower() not in _LIST_SUFFIXES:
        return None
    with name_file_in_errors(paths[0]):
        _, first_line = next(list_files.read_entries(paths[0]), (0, ""))
    return "hdf5_files" if list_files.is_hdf5(first_line) else "image_list"
