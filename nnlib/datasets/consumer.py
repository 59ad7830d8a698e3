"""What a data set needs to know of the model that it is opened for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dispatch import Mode
from nnlib.common.shapes import Shape, show_shape
from nnlib.data.image_options import TrainedOn
from nnlib.data.sources import DataLayer
from nnlib.storage.manifest import Input, Manifest


@dataclass(frozen=True)
class TargetForm:
    """How the losses take one target."""

    shape: Shape
    is_sparse: bool
    """It holds the numbers of classes, and not a value for each of the output's."""
    classes: int | None = None
    """How many, for a sparse one, if the losses tell."""
    ignored: float | None = None
    """The label that does not count."""
    is_fraction: bool = False
    """Its values lie between 0 and 1, as those of a sigmoid do."""
    is_distribution: bool = False
    """They add up to 1 over the classes, as those of a softmax do."""

    def count_classes(self, axis: int = -1) -> int | None:
        """A single fraction tells two classes apart, and any other single value is a quantity."""
        if self.is_sparse:
            return self.classes
        width = self.shape[axis] if len(self.shape) > 1 else 1
        if width != 1:
            return width
        return 2 if self.is_fraction else None

    def for_single_label(self) -> "TargetForm | None":
        """Return the form without its spare axes, or None unless it takes one class for each sample."""
        sizes = [size for size in self.shape[1:] if size != 1]
        if len(sizes) > (0 if self.is_sparse else 1) or None in sizes:
            return None
        return replace(self, shape=(None, *sizes) if sizes or len(self.shape) == 1 else (None, 1))

    def encode(self, labels: Array, axis: int = -1) -> Array:
        """Return the numbers of classes in this form. `axis` is that of a one-hot target's classes."""
        if self.is_sparse or len(self.shape) == 1:
            return labels
        width = self.shape[axis] or 1
        values = labels[..., None] if width == 1 else labels[..., None] == np.arange(width)
        return np.moveaxis(values, -1, axis).astype("float32")

    def check_labels(self, labels: Array, name_sample: Callable[[int], str], axis: int = -1) -> None:
        count = self.count_classes(axis)
        if count is None:
            return
        is_wrong = ((labels < 0) | (labels >= count)) & (labels != self.ignored)
        if is_wrong.any():
            first = int(is_wrong.argmax())
            advice = ". Count them from 0" if labels.min() == 1 and labels.max() == count else ""
            raise ValueError(
                f"{name_sample(first)} has the label {labels[first]}, but the model's classes are 0 to {count - 1}"
                f"{advice}"
            )


def pad_classes(names: Sequence[str], count: int) -> tuple[str, ...]:
    """Name the further classes by their numbers. A number that is another class's name gets a "_"."""
    numbers = map(str, range(len(names), count))
    return (*names, *(f"{number}_" if number in names else number for number in numbers))


@dataclass(frozen=True)
class Consumer:
    manifest: Manifest
    targets: Mapping[str, TargetForm]
    check_targets: Callable[[Mapping[str, Array]], object]
    """Raises ValueError for values that the losses cannot take."""
    data_layers: Sequence[DataLayer]
    home: Path
    read_means: Callable[[], Mapping[str, Array]]
    """Returns the folder's mean images, by input."""
    trained_on: TrainedOn
    phase: str
    """TRAIN for the data that is learned from, and TEST for any other."""
    batch_size: int
    mode: Mode
    """Whether resizing may use the compiled kernels."""
    add_note: Callable[[str], None]
    add_warning: Callable[[str], None]

    def only_input(self, what: str) -> tuple[str, Input]:
        if len(self.manifest.inputs) > 1:
            raise ValueError(
                f"{what} gives one input, but the model takes {list(self.manifest.inputs)}. Give arrays or batches"
            )
        return next(iter(self.manifest.inputs.items()))

    def only_target(self, what: str) -> tuple[str, TargetForm]:
        if len(self.targets) != 1:
            raise ValueError(f"{what} gives one target, but the losses need {list(self.targets) or 'none'}")
        return next(iter(self.targets.items()))

    def label_target(self, what: str) -> tuple[str, TargetForm]:
        """Return the target that takes one class for each sample."""
        name, form = self.only_target(what)
        label_form = form.for_single_label()
        if label_form is None:
            raise ValueError(
                f"{what} gives a class for each image, but the target {name!r} is {show_shape(form.shape)}. For a "
                "target for each pixel, give a folder of images and one of masks"
            )
        return name, label_form

    def find_layer(self, top: str) -> DataLayer | None:
        """Return the data layer that gives `top` in this phase, or else in the other."""
        layers = [layer for layer in self.data_layers if top in layer.tops]
        return next((layer for layer in layers if layer.phase == self.phase), layers[0] if layers else None)
