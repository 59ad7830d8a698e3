"""Where training data lies. These only describe it: `fit` and `evaluate` open it for their model."""

import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from nnlib.common.errors import check_choice
from nnlib.data.image_options import ImageOptions, ResizeOption

StrPath = str | os.PathLike[str]
Numbers = float | Sequence[float]
ColumnChoice = str | Sequence[str] | Mapping[str, str | Sequence[str]]
"""The column or the columns of a model's only input or target, or a dict with those of each."""
LAYER_TYPES = ("Data", "ImageData", "HDF5Data")


@dataclass(frozen=True)
class DataSource:
    kind: str
    """The name of the function that made it."""
    paths: tuple[Path, ...]
    images: ImageOptions = ImageOptions()  # noqa: RUF009 (it is frozen)
    classes: tuple[str, ...] = ()


@dataclass(frozen=True)
class TableSource:
    table: Any
    """A Spark DataFrame, or a tuple of Parquet paths."""
    inputs: ColumnChoice | None = None
    targets: ColumnChoice | None = None
    weight: str | None = None
    images: ImageOptions = ImageOptions()  # noqa: RUF009 (it is frozen)
    classes: tuple[str, ...] = ()
    fills: Sequence[str] = ()
    """The values of --fill."""


@dataclass(frozen=True)
class DataLayer:
    """One of a Caffe net's data layers, with its transform_param. `source` is the path as the net has it."""

    type: str
    source: str
    _: KW_ONLY
    phase: str = "TRAIN"
    tops: Sequence[str] = ("data", "label")
    beside: str = "."
    """The net's folder, from the working directory or from the folder that holds the translation."""
    batch_size: int | None = None
    """By default, that of training."""
    shuffle: bool = False
    root_folder: str = ""
    new_size: Sequence[int] | None = None
    """The height and width to which the images of a list are resized."""
    is_color: bool | None = None
    """Whether an image is decoded in colour or as grey. By default a list's is in colour, and a record's as it is."""
    mean_file: str | None = None
    mean_value: Sequence[float] = ()
    scale: float = 1
    crop_size: int = 0
    mirror: bool = False
    unsupported: str | None = None
    """A setting that cannot be honoured, for which the layer is refused."""

    def __post_init__(self) -> None:
        check_choice("a data layer's type", self.type, LAYER_TYPES)
        check_choice("a data layer's phase", self.phase, ("TRAIN", "TEST"))


def _as_numbers(value: Numbers | None) -> tuple[float, ...] | None:
    if value is None:
        return None
    return (float(value),) if isinstance(value, numbers.Real) else tuple(map(float, value))  # type: ignore[arg-type]


def collect_image_options(
    preprocess: str | None, mean: Numbers | StrPath | None, scale: Numbers | None, resize: str | Sequence[int] | None
) -> ImageOptions:
    if resize is not None and not isinstance(resize, str):
        resize = "x".join(map(str, resize))
    return ImageOptions(
        preprocess,
        Path(mean) if isinstance(mean, str | os.PathLike) else _as_numbers(mean),
        _as_numbers(scale),
        None if resize is None else ResizeOption.parse(resize),
    )


def image_folder(
    path: StrPath,
    *,
    classes: Sequence[str] = (),
    preprocess: str | None = None,
    mean: Numbers | StrPath | None = None,
    scale: Numbers | None = None,
    resize: str | Sequence[int] | None = None,
) -> DataSource:
    """The images of a folder with a sub-folder for each class. The classes are in sorted order, or that of `classes`.

    The other options are those of the command `predict`. `resize` may also be a height and a width.
    """
    options = collect_image_options(preprocess, mean, scale, resize)
    return DataSource("image_folder", (Path(path),), options, tuple(classes))


def image_list(
    path: StrPath,
    *,
    classes: Sequence[str] = (),
    preprocess: str | None = None,
    mean: Numbers | StrPath | None = None,
    scale: Numbers | None = None,
    resize: str | Sequence[int] | None = None,
) -> DataSource:
    """The images of a text file with a path and a class's number on each line. `classes` names those numbers."""
    options = collect_image_options(preprocess, mean, scale, resize)
    return DataSource("image_list", (Path(path),), options, tuple(classes))


def image_masks(
    images: StrPath,
    masks: StrPath,
    *,
    classes: Sequence[str] = (),
    preprocess: str | None = None,
    mean: Numbers | StrPath | None = None,
    scale: Numbers | None = None,
    resize: str | Sequence[int] | None = None,
) -> DataSource:
    """The images of a folder, each with the mask or picture of the same name in another folder as its target."""
    options = collect_image_options(preprocess, mean, scale, resize)
    return DataSource("image_masks", (Path(images), Path(masks)), options, tuple(classes))


def caffe_database(path: StrPath) -> DataSource:
    """An LMDB or a LevelDB of Caffe's records, which get the net's transform_param."""
    return DataSource("caffe_database", (Path(path),))


def hdf5_files(path: StrPath) -> DataSource:
    """An HDF5 file, or a text file that lists such, with an array named after each input and each target."""
    return DataSource("hdf5_files", (Path(path),))


def is_spark_frame(value: object) -> bool:
    return any(cls.__name__ == "DataFrame" and cls.__module__.startswith("pyspark.sql") for cls in type(value).__mro__)


def table(
    source: Any,
    *,
    inputs: ColumnChoice | None = None,
    target: ColumnChoice | None = None,
    weight: str | None = None,
    classes: Sequence[str] = (),
    preprocess: str | None = None,
    mean: Numbers | StrPath | None = None,
    scale: Numbers | None = None,
    resize: str | Sequence[int] | None = None,
) -> TableSource:
    """The rows of a Parquet file, of a folder or a list of them, or of a Spark DataFrame.

    `inputs` and `target` name the columns, where those are not named after the model's. `weight` names that of the
    samples' weights. `classes` orders a target's names. The other options are for a column of image files.
    """
    if not is_spark_frame(source):
        paths = source if isinstance(source, list | tuple) and source else [source]
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            raise TypeError(
                f"table takes Parquet's paths or a Spark DataFrame, not this {type(source).__name__}. "
                "Pass a frame that is in memory to fit itself, as x and y"
            )
        source = tuple(map(Path, paths))
    options = collect_image_options(preprocess, mean, scale, resize)
    return TableSource(source, inputs, target, weight, options, tuple(map(str, classes)))
