"""Image files for a model's one input, with the class that each one's folder or its line in a list gives it."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nnlib.common.arrays import Array, Generator
from nnlib.common.dispatch import using
from nnlib.common.errors import check_choice
from nnlib.data import image_files
from nnlib.data.by_name import list_names
from nnlib.data.file_errors import name_file_in_errors
from nnlib.data.image_options import ImageOptions, ResizeOption, TrainedOn
from nnlib.data.preprocessing import NORMALIZATIONS, Preprocessing, pack_mean
from nnlib.data.sources import DataLayer, DataSource
from nnlib.datasets import caffe_images, data_layers, list_files
from nnlib.datasets.consumer import Consumer, TargetForm, pad_classes
from nnlib.datasets.path_list import PathList
from nnlib.datasets.protocol import IndexedDataset, as_numbers
from nnlib.datasets.read_ahead import decode_each
from nnlib.storage.manifest import ImageTransform

_NAMES_OF_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


class ImageDataset(IndexedDataset):
    """The images alone, as a net that makes its own targets takes them."""

    applies_transform = True

    def __init__(
        self, consumer: Consumer, source: DataSource, files: list[str] | PathList, may_augment: bool = True
    ) -> None:
        self.files = files
        self._mode = consumer.mode
        self._input, spec = consumer.only_input("a set of images")
        options = complete_options(source.images, consumer, is_caffe=spec.transform.bgr)
        layer = consumer.find_layer(self._input) if consumer.phase == "TRAIN" else None
        mean = consumer.read_means().get(self._input)
        if layer and layer.phase == "TRAIN" and layer.type != "HDF5Data":
            if layer.mean_file != spec.transform.mean_file and not (options.preprocess or options.mean):
                mean = data_layers.read_mean(consumer, layer)
            spec = replace(spec, transform=_transform_of(layer))
        self.preprocessing = Preprocessing.choose(spec, options, mean)
        self.trained_on = TrainedOn.of(source.classes, options)
        layer = layer if may_augment else None
        self._mirrors = bool(layer and layer.phase == "TRAIN" and layer.mirror)
        self._uncropped = None
        steps = [self.preprocessing.describe()]
        if layer and layer.crop_size and self.preprocessing.crop != self.preprocessing.size:
            self._uncropped = Preprocessing.choose(spec, options, mean, crops=False)
            steps.append("cropped at random in training")
        if self._mirrors:
            steps.append("mirrored at random in training")
        self._check_files(consumer.batch_size)
        advice = " To change that, see --preprocess and --resize." if source.images == ImageOptions() else ""
        consumer.add_note(f"{len(files):,} images in {source.paths[0]}: {', '.join(steps)}.{advice}")

    def _check_files(self, batch_size: int) -> None:
        sizes: dict[tuple[int, ...], str] = {}

        def check(file: str) -> None:
            size = self.preprocessing.size_for(image_files.read_header(Path(file), must_be_whole=True).upright_size)
            if len(sizes) < 2:
                sizes.setdefault(size, file)

        image_files.check_each(self.files, check)
        if len(sizes) > 1 and batch_size > 1:
            described = " and ".join(f"{file} is {height} x {width}" for (height, width), file in sizes.items())
            raise ValueError(f"{described}, so they cannot share a batch. Give a size with resize= or --resize")

    def __len__(self) -> int:
        return len(self.files)

    def read_targets(self, rows: Array, images: Array) -> dict[str, Array] | None:
        return None

    def read_rows(self, rows: Array | slice, rng: Callable[[], Generator], training: bool) -> Any:
        numbers = as_numbers(rows)
        preprocessing = (training and self._uncropped) or self.preprocessing

        def decode(row: int) -> Array:
            file = Path(self.files[row])
            with name_file_in_errors(file), using(self._mode):
                return preprocessing.apply(image_files.read(file))[0]

        samples = decode_each(decode, numbers)
        if training and (self._uncropped or self._mirrors):
            crop = tuple(filter(None, self.preprocessing.crop)) if self._uncropped else ()
            images = caffe_images.crop_and_mirror(samples, crop, self._mirrors, rng(), training)
        else:
            images = caffe_images.stack_images(samples)
        return {self._input: images}, self.read_targets(numbers, images)

    def describe(self) -> str:
        checksum = image_files.checksum_names(self.files, self.labels)
        return f"{len(self)} images, checksum {checksum:08x}, {self.preprocessing.describe()}"


def _transform_of(layer: DataLayer) -> ImageTransform:
    """The manifest has that of the TEST phase."""
    return ImageTransform(
        bgr=True,
        size=(layer.new_size[0], layer.new_size[1]) if layer.new_size else None,
        center_crop=bool(layer.crop_size),
        mean=tuple(layer.mean_value),
        mean_file=layer.mean_file,
        scale=layer.scale,
    )


def complete_options(given: ImageOptions, consumer: Consumer, is_caffe: bool) -> ImageOptions:
    """Go on as the weights were trained, or else resize as the source's framework does for training."""
    options = given.completed_by(consumer.trained_on.image_options)
    if options.preprocess:
        check_choice("preprocess", options.preprocess, NORMALIZATIONS)
    if isinstance(options.mean, Path):
        options = replace(options, mean=pack_mean(options.mean))
    resize = options.resize or ResizeOption()
    if is_caffe or resize.method or resize.never:
        return options
    return replace(options, resize=replace(resize, method="tensorflow"))


class _LabelledImages(ImageDataset):
    labels: Array

    def __init__(self, consumer: Consumer, source: DataSource, files: list[str] | PathList, labels: Array) -> None:
        self._target, self._form = consumer.label_target("a set of images")
        classes = name_classes(consumer, source, self._form)
        self._form.check_labels(labels, files.__getitem__)
        self.labels = labels
        super().__init__(consumer, replace(source, classes=classes), files)

    def read_targets(self, rows: Array, images: Array) -> dict[str, Array]:
        return {self._target: self._form.encode(self.labels[rows])}


def name_classes(consumer: Consumer, source: DataSource, form: TargetForm, axis: int = -1) -> tuple[str, ...]:
    """Return the data's names, or else the model's. Its further classes are named by their numbers."""
    known = consumer.trained_on.classes
    names = source.classes or (known if len(known) == form.count_classes(axis) else ())
    count = form.count_classes(axis) or len(names)
    if len(names) > count:
        raise ValueError(
            f"there are {len(names)} classes, {list_names(names)}, but the model tells only {count} apart. Give it "
            f"a new last layer, by translating with --skip-weights LAYER={len(names)}"
        )
    return pad_classes(names, count) if names else ()


def open_list(consumer: Consumer, source: DataSource) -> IndexedDataset:
    layer = consumer.find_layer(consumer.only_input("a list of images")[0])
    finder = list_files.PathFinder([], is_trusted=True)
    files, labels = list_files.read_image_list(source.paths[0], layer.root_folder if layer else "", finder)
    if not consumer.targets:
        return ImageDataset(consumer, source, files)
    return _LabelledImages(consumer, source, files, labels)


def walk_images(folder: Path, consumer: Consumer) -> Iterator[str]:
    if not folder.is_dir():
        raise ValueError(f"{folder}: there is no such folder")
    notes: list[str] = []
    yield from image_files.walk_images(folder, notes)
    for note in notes:
        consumer.add_note(note)


def open_folder(consumer: Consumer, source: DataSource) -> IndexedDataset:
    root = source.paths[0]
    if not consumer.targets:
        return ImageDataset(consumer, source, list(walk_images(root, consumer)))
    _, form = consumer.label_target("a folder of images")
    files = PathList(root)
    counts: Counter[str] = Counter()
    strays = []
    for file in walk_images(root, consumer):  # which comes to each class in turn
        first, *rest = Path(file).parts[len(root.parts) :]
        if rest:
            files.append(file)
            counts[first] += 1
        else:
            strays.append(file)
    folders = sorted(path.name for path in root.iterdir() if path.is_dir() and not image_files.is_hidden(path.name))
    if not folders:
        raise ValueError(f"{root} has no sub-folders. Put the images of each class into one that is named after it")
    if strays:
        consumer.add_note(f"In {root}, skipped the images that are in no class's folder: {list_names(strays)}")
    classes = _choose_classes(consumer, source, {name: counts[name] for name in folders}, form)
    if consumer.phase == "TRAIN":
        consumer.add_note(f"The classes are {list_names(classes)}.")
    labels = np.repeat(np.array(list(map(classes.index, counts)), "int32"), list(counts.values()))
    return _LabelledImages(consumer, replace(source, classes=classes), files, labels)


def _choose_classes(
    consumer: Consumer, source: DataSource, counts: dict[str, int], form: TargetForm
) -> tuple[str, ...]:
    """Keep the numbers that the model has learned, as long as it knows every folder's name."""
    root = source.paths[0]
    found = list(counts)
    if not any(counts.values()):
        raise ValueError(f"none of the folders in {root} holds an image")
    known = source.classes or consumer.trained_on.classes
    if len(set(source.classes)) < len(source.classes):
        raise ValueError(f"the classes {list_names(source.classes)} name one twice")
    if set(found) <= set(known):
        return known
    if source.classes or (known and consumer.phase == "TEST"):
        unknown = next(name for name in found if name not in known)
        raise ValueError(f"{root / unknown} is none of the classes, which are {list_names(known)}")
    if {name.lower() for name in found} <= _NAMES_OF_SPLITS:
        raise ValueError(f"{root} holds {list_names(found)}, which are no classes. Give one of those folders")
    if empty := [name for name in found if not counts[name]]:
        raise ValueError(
            f"{root / empty[0]} holds no image, but would count as a class. Remove it, or list the classes with "
            "classes= or --labels"
        )
    count = form.count_classes()
    if count and len(found) < count:
        problem = f"{root} has {len(found)} classes, but the model tells {count} apart"
        if consumer.phase == "TEST":
            raise ValueError(f"{problem}. List all of the model's with classes= or --labels")
        consumer.add_warning(
            f"{problem}. To give it a new last layer, translate with --skip-weights LAYER={len(found)}"
        )
    return tuple(found)
