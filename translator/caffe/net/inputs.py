"""What Input layers and data layers say about an input: its shape, and how an image file becomes it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nnlib.common import Array
from nnlib.storage import ImageTransform
from translator.caffe.files import schema
from translator.caffe.files.mean_file import MeanImage, make_loader
from translator.caffe.files.prototxt import CaffeLayer, CaffeNet
from translator.caffe.files.schema import Message
from translator.caffe.net import fork_inputs
from translator.caffe.net.wiring import Blob
from translator.common.floats import shortest_decimal

SETTINGS_FIELDS = {
    "Input": "input_param",
    "Data": "data_param",
    "DummyData": "dummy_data_param",
    "HDF5Data": "hdf5_data_param",
    "ImageData": "image_data_param",
    "MemoryData": "memory_data_param",
    "WindowData": "window_data_param",
}
"""Each input layer's type, and the field that holds its settings."""

_WITHOUT_TRANSFORM = ("Input", "DummyData", "HDF5Data")


@dataclass(frozen=True)
class DeclaredShape:
    batch: int
    sample: tuple[int, ...] | None
    """The shape after the batch axis; None where neither the net nor its data tells it."""


def is_input(layer: CaffeLayer) -> bool:
    return layer.spec.type in SETTINGS_FIELDS or layer.is_fork_input


def is_data_layer(layer: CaffeLayer) -> bool:
    return is_input(layer) and layer.spec.type not in ("Input", "DummyData")


def has_transform(layer: CaffeLayer) -> bool:
    return is_input(layer) and layer.spec.type not in _WITHOUT_TRANSFORM


def attach_mean_files(net: CaffeNet, *solver: Path) -> CaffeNet:
    """Give each data layer a reader for its mean file, which is looked for from the net's file and the solver's."""
    load = make_loader([net.path, *solver])

    def attach(layer: CaffeLayer) -> CaffeLayer:
        # The forks' data layers are not marked yet.
        may_transform = not layer.spec.bottom and layer.spec.type not in _WITHOUT_TRANSFORM
        name = transform_of(layer.spec).mean_file if may_transform else ""
        return replace(layer, read_mean=functools.partial(load, name)) if name else layer

    return replace(net, layers=list(map(attach, net.layers)))


def _mean_of(layer: CaffeLayer) -> Array | None:
    return layer.read_mean().image if layer.read_mean else None


def transform_of(spec: Message) -> Message:
    """Return a data layer's transform_param, completed by the settings in their legacy place."""
    transform = schema.new_message("TransformationParameter")
    for name, value in _legacy_transform_of(spec).items():
        setattr(transform, name, value)
    transform.MergeFrom(spec.transform_param)
    return transform


def _legacy_transform_of(spec: Message) -> dict[str, object]:
    """Return the transform settings that stand among the data layer's own, where older nets keep them."""
    if spec.type not in SETTINGS_FIELDS:
        return {}
    stated = {field.name: value for field, value in getattr(spec, SETTINGS_FIELDS[spec.type]).ListFields()}
    return {name: stated[name] for name in ("scale", "mean_file", "crop_size", "mirror") if name in stated}


def warn_of_misplaced_transforms(layers: Sequence[CaffeLayer]) -> list[str]:
    """Return a warning for each current-format data layer with legacy transform settings, which Caffe ignores."""
    warnings = []
    for layer in layers:
        if layer.spec.type in ("Data", "ImageData") and not layer.is_upgraded:
            names = [name for name in _legacy_transform_of(layer.spec) if not layer.spec.transform_param.HasField(name)]
            if names:
                warnings.append(
                    f"Layer {layer.name!r} has {' and '.join(names)} in {SETTINGS_FIELDS[layer.spec.type]}. "
                    "Caffe ignores that in a `layer`, but here it counts for image files and in training. "
                    "Delete it, or move it to transform_param"
                )
    return warnings


def declared_shape_of(blob: Blob) -> DeclaredShape:
    """Return what the net says about the shape of an input layer's top."""
    spec = blob.producer.spec
    if blob.producer.is_fork_input:
        sample = None if blob.index else fork_inputs.infer_image_shape(blob.producer)
        return DeclaredShape(fork_inputs.find_batch_size(blob.producer), sample)
    settings = getattr(spec, SETTINGS_FIELDS[spec.type])
    if spec.type in ("Input", "DummyData"):
        shape = _stated_shape_of(blob, settings)
        if not shape:
            return DeclaredShape(1, None)
        is_known = all(size > 0 for size in shape[1:])
        return DeclaredShape(max(shape[0], 1), shape[1:] if is_known else None)
    batch = settings.batch_size or 1
    if spec.type == "HDF5Data":
        return DeclaredShape(batch, _read_shape_of(blob))
    if blob.index:  # a label is one number, unless a fork's setting makes it several
        return DeclaredShape(batch, None if blob.producer.unknown_field else ())
    return DeclaredShape(batch, _infer_image_shape(blob.producer, settings) or _read_shape_of(blob))


def _read_shape_of(blob: Blob) -> tuple[int, ...] | None:
    """A fork's setting may change what the layer makes of its data."""
    layer = blob.producer
    return layer.read_shapes().by_top.get(blob.name) if layer.read_shapes and not layer.unknown_field else None


def _stated_shape_of(blob: Blob, settings: Message) -> tuple[int, ...]:
    """Return the shape of a top of Input or DummyData, or () if it has none. One shape serves all tops."""
    if blob.producer.spec.type == "DummyData" and not settings.shape:
        axes = [settings.num, settings.channels, settings.height, settings.width]
        return tuple(sizes[min(blob.index, len(sizes) - 1)] if sizes else 0 for sizes in axes)
    index = 0 if len(settings.shape) == 1 else blob.index
    return tuple(settings.shape[index].dim) if index < len(settings.shape) else ()


def _infer_image_shape(layer: CaffeLayer, settings: Message) -> tuple[int, ...] | None:
    """Return a data layer's (channels, height, width), if its settings and its mean file determine them."""
    spec = layer.spec
    transform = transform_of(spec)
    channels = 0  # 0 is unknown, here and in `size`
    size = (transform.crop_size, transform.crop_size)
    if spec.type == "MemoryData":
        channels = settings.channels
        size = (settings.height, settings.width)
    elif spec.type == "ImageData":
        channels = 3 if settings.is_color else 1
        if not all(size):
            size = (settings.new_height, settings.new_width)
    elif transform.force_gray:
        channels = 1
    elif transform.force_color or spec.type == "WindowData":
        channels = 3
    elif len(transform.mean_value) > 1:
        channels = len(transform.mean_value)
    # Caffe demands that the mean have the images' channels, and their size before any crop.
    mean = _mean_of(layer)
    if mean is not None and channels in (0, len(mean)):
        channels = len(mean)
        if not all(size):
            size = mean.shape[1:]
    return (channels, *size) if channels and all(size) else None


def load_mean_image(layer: CaffeLayer, sample: Sequence[int]) -> MeanImage:
    """Return a data layer's mean image, if Caffe could subtract it from the images that become `sample`."""
    assert layer.read_mean
    mean = layer.read_mean()
    if mean.image is None:
        return mean
    transform = transform_of(layer.spec)
    if transform.mean_value:
        return MeanImage(None, "is given beside mean_value, which Caffe refuses")
    shape = mean.image.shape
    resized = resize_target_of(layer.spec)
    if transform.crop_size:
        fits = len(sample) == 3 and sample[0] == shape[0] and sample[1] <= shape[1] and sample[2] <= shape[2]
    else:
        fits = tuple(sample) == shape
    if not fits or resized not in (None, shape[1:]):
        images = f"images of {resized}" if fits else f"the input {tuple(sample)}"
        return MeanImage(None, f"is {shape}, which does not fit {images}")
    return mean


def resize_target_of(spec: Message) -> tuple[int, int] | None:
    size = spec.image_data_param.new_height, spec.image_data_param.new_width
    return size if all(size) else None


def size_before_crop(layer: CaffeLayer) -> tuple[int, ...] | None:
    """Return the height and width of a data layer's images, unless only its database knows them."""
    spec = layer.spec
    if spec.type == "MemoryData":
        return spec.memory_data_param.height, spec.memory_data_param.width
    mean = _mean_of(layer)
    if mean is not None:
        return resize_target_of(spec) or mean.shape[1:]
    return resize_target_of(spec)


def image_transform_of(blob: Blob) -> ImageTransform:
    """Return how an image file becomes this input.

    Caffe decodes images with OpenCV, so colour comes as BGR even where no transform is stated.
    """
    spec = blob.producer.spec
    if blob.index or spec.type in _WITHOUT_TRANSFORM:
        return ImageTransform(bgr=True)
    transform = transform_of(spec)
    return ImageTransform(
        bgr=True,
        size=resize_target_of(spec),
        center_crop=bool(transform.crop_size),
        mean=tuple(shortest_decimal("mean_value", value) for value in transform.mean_value),
        mean_file=transform.mean_file or None,
        scale=shortest_decimal("scale", transform.scale),
    )
