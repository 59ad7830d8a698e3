"""A Caffe net's data layers as one data set, and a database or HDF5 files that a user gives in their place."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nnlib.common.arrays import Array, Generator
from nnlib.data import binaryproto
from nnlib.data.file_errors import name_file_in_errors
from nnlib.data.sources import DataLayer
from nnlib.datasets import caffe_images, databases, hdf5, list_files
from nnlib.datasets.caffe_images import CaffeImages, Sizes
from nnlib.datasets.consumer import Consumer
from nnlib.datasets.list_files import PathFinder
from nnlib.datasets.protocol import IndexedDataset, as_numbers

LayerSamples = CaffeImages | hdf5.Hdf5Samples


class _LayerDataset(IndexedDataset):
    """Layers that are read in step with each other, such as one for the images and one for their masks."""

    def __init__(self, consumer: Consumer, layers: Sequence[DataLayer], samples: Sequence[LayerSamples]) -> None:
        self._consumer = consumer
        self._samples = samples
        pairs = zip(layers, samples, strict=True)
        settings = [(len(each), layer.batch_size, layer.shuffle) for layer, each in pairs]
        if len(set(settings)) > 1:
            raise ValueError(
                f"the data layers of {[layer.source for layer in layers]} differ in their number of samples, batch "
                f"size or shuffling: {settings}. Reading those out of step is not implemented"
            )
        _, self.batch_size, self.shuffles = settings[0]
        self.labels = samples[0].labels if len(layers[0].tops) > 1 else None
        self.applies_transform = all(each.is_transformed for each in samples)

    def __len__(self) -> int:
        return len(self._samples[0])

    def permute(self, rng: Generator) -> Array:
        return self._samples[0].permute(rng)

    def read_rows(self, rows: Array | slice, rng: Callable[[], Generator], training: bool) -> Any:
        numbers = as_numbers(rows)
        generator = rng()
        tops = {top: x for each in self._samples for top, x in each.read_tops(numbers, generator, training).items()}
        inputs = {name: tops[name] for name in self._consumer.manifest.inputs}
        return inputs, {name: tops[name] for name in self._consumer.targets} or None

    def describe(self) -> str:
        return f"{len(self)} samples, checksum {'-'.join(f'{each.checksum:08x}' for each in self._samples)}"


def open_own_layers(consumer: Consumer) -> IndexedDataset:
    """Open the net's data layers of the consumer's phase."""
    wanted = [*consumer.manifest.inputs, *consumer.targets]
    layers = [layer for layer in consumer.data_layers if layer.phase == consumer.phase and {*layer.tops} & {*wanted}]
    if missing := [name for name in wanted if not any(name in layer.tops for layer in layers)]:
        raise ValueError(
            f"no data was given, and the model has no Data, ImageData or HDF5Data layer that gives {missing} in the "
            f"{consumer.phase} phase. Give arrays, a folder of images or another data set"
        )
    samples = []
    for layer in layers:
        finder = _make_finder(layer, consumer.home)
        try:
            path = _find_source(layer, finder)
        except ValueError as error:
            raise ValueError(f"the {layer.phase} phase's {layer.type} layer: {error}") from None
        samples.append(_open_layer(consumer, layer, path, finder))
    return _LayerDataset(consumer, layers, samples)


def _find_source(layer: DataLayer, finder: PathFinder) -> Path:
    return finder.find(layer.source, os.path.isdir if layer.type == "Data" else os.path.isfile)


def _make_finder(layer: DataLayer, home: Path) -> PathFinder:
    return PathFinder([Path(layer.beside), home.parent / layer.beside])


def open_database(consumer: Consumer, path: Path) -> IndexedDataset:
    name, spec = consumer.only_input("a database")
    tops = (name, consumer.only_target("a database")[0]) if consumer.targets else (name,)
    layer = consumer.find_layer(name)
    if layer is None or layer.type == "HDF5Data":
        transform = spec.transform
        layer = DataLayer(
            "Data",
            "",
            shuffle=True,
            mean_file=transform.mean_file,
            mean_value=transform.mean,
            scale=transform.scale,
            crop_size=(spec.shape[-1] or 0) if transform.center_crop else 0,
        )
    layer = _stand_in(consumer, layer, "Data", path, tops)
    return _LayerDataset(consumer, [layer], [_open_layer(consumer, layer, path, _make_finder(layer, consumer.home))])


def open_hdf5(consumer: Consumer, path: Path) -> IndexedDataset:
    tops = [*consumer.manifest.inputs, *consumer.targets]
    own = consumer.find_layer(tops[0])
    layer = DataLayer("HDF5Data", str(path), tops=tops, shuffle=own.shuffle if own and own.type == "HDF5Data" else True)
    return _LayerDataset(consumer, [layer], [_open_layer(consumer, layer, path, PathFinder([], is_trusted=True))])


def _stand_in(consumer: Consumer, layer: DataLayer, kind: str, path: Path, tops: Sequence[str]) -> DataLayer:
    """Return `layer` with another source. That of the other phase lends neither its batch size nor its mirror."""
    if layer.phase != consumer.phase:
        layer = replace(layer, batch_size=None, mirror=False)
    return replace(layer, type=kind, source=str(path), tops=tops)


def _list_hdf5_files(path: Path, finder: PathFinder) -> list[Path]:
    return [path] if list_files.is_hdf5(path.name) else list_files.read_file_list(path, finder)


def _open_layer(consumer: Consumer, layer: DataLayer, path: Path, finder: PathFinder) -> LayerSamples:
    if layer.unsupported:
        raise ValueError(
            f"the {layer.type} layer of {layer.source!r} has {layer.unsupported}, which is not implemented. To train "
            "without that, delete its `unsupported` in model.py"
        )
    if layer.type == "HDF5Data":

        def check_piece(piece: Mapping[str, Array]) -> None:
            consumer.check_targets({name: y for name, y in piece.items() if name in consumer.targets})

        return hdf5.Hdf5Samples(_list_hdf5_files(path, finder), layer.tops, check_piece)
    mean = read_mean(consumer, layer)
    images: CaffeImages
    if layer.type == "Data":
        images = caffe_images.DatabaseImages(layer, mean, path)
    else:
        images = caffe_images.ListedImages(layer, mean, *list_files.read_image_list(path, layer.root_folder, finder))
    if len(layer.tops) > 1 and layer.tops[1] in consumer.targets:
        consumer.targets[layer.tops[1]].check_labels(images.labels, images.name_sample)
    if len(images.sample_shapes) > 1 and (layer.batch_size or consumer.batch_size) > 1:
        first, second, *_ = sorted(images.sample_shapes)
        raise ValueError(f"{path} has images of {first} and of {second}, which cannot share a batch. Resize them")
    return images


def read_mean(consumer: Consumer, layer: DataLayer) -> Array | None:
    if not layer.mean_file:
        return None
    if layer.mean_value:
        raise ValueError(f"the layer of {layer.source!r} has both mean_file and mean_value, which Caffe refuses")
    spec = consumer.manifest.inputs.get(layer.tops[0])
    stored = consumer.read_means().get(layer.tops[0])
    if spec and spec.transform.mean_file == layer.mean_file and stored is not None:
        return stored
    try:
        return binaryproto.read(_make_finder(layer, consumer.home).find(layer.mean_file))
    except ValueError as error:
        raise ValueError(f"the mean file of the {layer.phase} phase: {error}") from None


def read_sample_shapes(layer: DataLayer, folders: Sequence[Path]) -> dict[str, Sizes]:
    """Return the shapes that a layer's first sample gives its tops, or raise ValueError. For the translator."""
    finder = PathFinder(folders)
    path = _find_source(layer, finder)
    if layer.type == "HDF5Data":
        return hdf5.read_sample_shapes(_list_hdf5_files(path, finder)[0], layer.tops)
    if layer.type == "ImageData":
        (file,), _ = list_files.read_image_list(path, layer.root_folder, finder, most=1)
        with name_file_in_errors(Path(file)):
            shape = caffe_images.read_listed_shape(file, layer)
    else:
        with name_file_in_errors(path):
            database = databases.open_database(path)
            _, contents = next(database.items(), (b"", b""))
            if not contents:
                raise ValueError("it holds no records")
            shape = caffe_images.read_record_shape(databases.parse_record(contents), layer.is_color)
    return {layer.tops[0]: (shape[0], layer.crop_size, layer.crop_size) if layer.crop_size else shape}
