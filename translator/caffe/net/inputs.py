"""What Input layers and data layers say about an input: its shape, and how an image file becomes it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nnlib.storage.manifest import ImageTransform
from translator.caffe.files import schema
from translator.caffe.files.mean_file import Mean, finder
from translator.caffe.files.prototxt import CaffeLayer, CaffeNet
from translator.caffe.files.schema import Message
from translator.caffe.net.wiring import Blob
from translator.common.floats import shortest_decimal

_SETTINGS = {
    "Input": "input_param",
    "Data": "data_param",
    "DummyData": "dummy_data_param",
    "HDF5Data": "hdf5_data_param",
    "ImageData": "image_data_param",
    "MemoryData": "memory_data_param",
    "WindowData": "window_data_param",
}
_WITHOUT_TRANSFORM = ("Input", "DummyData", "HDF5Data")


@dataclass(frozen=True)
class Declared:
    batch: int
    sample: tuple[int, ...] | None
    """None where only the database knows."""


def is_input(layer: CaffeLayer) -> bool:
    return layer.spec.type in _SETTINGS


def has_transform(layer: CaffeLayer) -> bool:
    return is_input(layer) and layer.spec.type not in _WITHOUT_TRANSFORM


def with_mean_files(net: CaffeNet, *solver: Path) -> CaffeNet:
    """Let each data layer know its mean file, which is looked for from the net's file and the solver's."""
    find = finder([net.path, *solver])

    def attached(layer: CaffeLayer) -> CaffeLayer:
        name = has_transform(layer) and transform_of(layer.spec).mean_file
        return replace(layer, mean=functools.partial(find, name)) if name else layer

    return replace(net, layers=list(map(attached, net.layers)))


def transform_of(spec: Message) -> Message:
    transform = schema.new("TransformationParameter")
    for name, value in _old_transform(spec).items():
        setattr(transform, name, value)
    transform.MergeFrom(spec.transform_param)
    return transform


def _old_transform(spec: Message) -> dict[str, object]:
    """Older nets keep these settings with the data layer's own."""
    stated = {field.name: value for field, value in getattr(spec, _SETTINGS[spec.type]).ListFields()}
    return {name: stated[name] for name in ("scale", "mean_file", "crop_size", "mirror") if name in stated}


def misplaced_transforms(layers: Sequence[CaffeLayer]) -> list[str]:
    """Return a warning for each data layer with such settings in the current format, from which Caffe moves none."""
    warnings = []
    for layer in layers:
        if layer.spec.type in ("Data", "ImageData") and not layer.is_upgraded:
            names = [name for name in _old_transform(layer.spec) if not layer.spec.transform_param.HasField(name)]
            if names:
                warnings.append(
                    f"Layer {layer.name!r} has {' and '.join(names)} in {_SETTINGS[layer.spec.type]}. Caffe ignores "
                    "that in a `layer`, but here it counts for image files. Delete it, or move it to transform_param"
                )
    return warnings


def declared(blob: Blob) -> Declared:
    spec = blob.writer.spec
    settings = getattr(spec, _SETTINGS[spec.type])
    if spec.type in ("Input", "DummyData"):
        shapes = [tuple(shape.dim) for shape in settings.shape]
        if spec.type == "DummyData" and not shapes:
            axes = [settings.num, settings.channels, settings.height, settings.width]
            shapes = [tuple(axis[min(blob.index, len(axis) - 1)] if axis else 0 for axis in axes)]
        shape = shapes[0] if len(shapes) == 1 else next(iter(shapes[blob.index :]), ())
        if not shape:
            return Declared(1, None)
        return Declared(max(shape[0], 1), shape[1:] if min(shape[1:], default=1) > 0 else None)
    batch = settings.batch_size or 1
    if spec.type == "HDF5Data":
        return Declared(batch, None)
    return Declared(batch, () if blob.index else _image_shape(blob.writer, settings))


def _image_shape(layer: CaffeLayer, settings: Message) -> tuple[int, ...] | None:
    spec, transform = layer.spec, transform_of(layer.spec)
    channels, size = 0, (transform.crop_size, transform.crop_size)
    if spec.type == "MemoryData":
        channels, size = settings.channels, (settings.height, settings.width)
    elif spec.type == "ImageData":
        channels, size = 3 if settings.is_color else 1, size if all(size) else (settings.new_height, settings.new_width)
    elif transform.force_gray:
        channels = 1
    elif transform.force_color or spec.type == "WindowData":
        channels = 3
    elif len(transform.mean_value) > 1:
        channels = len(transform.mean_value)
    # Caffe demands that the mean have the images' channels, and their size before any crop.
    if layer.mean and (mean := layer.mean().image) is not None and channels in (0, len(mean)):
        channels, size = len(mean), size if all(size) else mean.shape[1:]
    return (channels, *size) if channels and all(size) else None


def mean_image(layer: CaffeLayer, sample: Sequence[int]) -> Mean:
    """Return a data layer's mean file, if Caffe could subtract it from the images that become `sample`."""
    assert layer.mean
    found, transform = layer.mean(), transform_of(layer.spec)
    if found.image is None:
        return found
    if transform.mean_value:
        return Mean(None, "is given beside mean_value, which Caffe refuses")
    shape, resized = found.image.shape, _resized(layer.spec)
    if transform.crop_size:
        fits = len(sample) == 3 and sample[0] == shape[0] and sample[1] <= shape[1] and sample[2] <= shape[2]
    else:
        fits = tuple(sample) == shape
    if not fits or resized not in (None, shape[1:]):
        images = f"images of {resized}" if fits else f"the input {tuple(sample)}"
        return Mean(None, f"is {shape}, which does not fit {images}")
    return found


def _resized(spec: Message) -> tuple[int, int] | None:
    size = spec.image_data_param.new_height, spec.image_data_param.new_width
    return size if all(size) else None


def size_before_crop(layer: CaffeLayer) -> tuple[int, ...] | None:
    """Return the height and width of a data layer's images, unless only its database knows them."""
    spec = layer.spec
    if spec.type == "MemoryData":
        return spec.memory_data_param.height, spec.memory_data_param.width
    if layer.mean and (mean := layer.mean().image) is not None:
        return _resized(spec) or mean.shape[1:]
    return _resized(spec)


def image_transform(blob: Blob) -> ImageTransform:
    """Caffe decodes images with OpenCV, so colour comes as BGR even where no transform is stated."""
    spec = blob.writer.spec
    if blob.index or spec.type in _WITHOUT_TRANSFORM:
        return ImageTransform(bgr=True)
    transform = transform_of(spec)
    return ImageTransform(
        bgr=True,
        size=_resized(spec),
        center_crop=bool(transform.crop_size),
        mean=tuple(shortest_decimal("mean_value", value) for value in transform.mean_value),
        mean_file=transform.mean_file or None,
        scale=shortest_decimal("scale", transform.scale),
    )
