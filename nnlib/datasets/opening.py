"""Opens what a caller gives as data, unless that is arrays."""

import os
from pathlib import Path
from typing import Any

from nnlib.common.forking import postponing_forks
from nnlib.data.sources import DataSource, StrPath, TableSource, is_spark_frame, table
from nnlib.datasets.batches import open_batches
from nnlib.datasets.consumer import Consumer
from nnlib.datasets.protocol import Dataset


def open_dataset(value: Any, consumer: Consumer) -> Dataset | None:
    """None stands for the net's own data layers."""
    if is_spark_frame(value):
        value = table(value)
    elif isinstance(value, str | os.PathLike):
        value = _interpret_path(value)
    if isinstance(value, TableSource):
        with postponing_forks():  # PyArrow is an extra
            from nnlib.datasets.tables import open_table
        return open_table(consumer, value)
    if value is not None and not isinstance(value, DataSource):
        return open_batches(value, len(consumer.manifest.inputs), bool(consumer.targets))
    with postponing_forks():  # Pillow, h5py and protobuf are slow to import
        from nnlib.datasets import data_layers, images, masks
    if value is None:
        return data_layers.open_own_layers(consumer)
    match value.kind:
        case "image_folder":
            return images.open_folder(consumer, value)
        case "image_list":
            return images.open_list(consumer, value)
        case "image_masks":
            return masks.MaskedImages(consumer, value)
        case "caffe_database":
            return data_layers.open_database(consumer, value.paths[0])
    return data_layers.open_hdf5(consumer, value.paths[0])


def _interpret_path(value: StrPath) -> StrPath | TableSource:
    """Return a Parquet table, or else a text that names no file, as it is."""
    with postponing_forks():
        from nnlib.data.parquet_paths import is_parquet

    if is_parquet(Path(value)):
        return table(value)
    if isinstance(value, os.PathLike) or os.path.exists(value):  # noqa: PTH110 (Path raises for a long text)
        raise ValueError(f"{str(value)!r} is a path. Say what it holds, as in nnlib.data.image_folder({str(value)!r})")
    return value
