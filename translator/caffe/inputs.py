"""The ways in which a net declares its inputs: top-level fields, Input layers and data layers."""

from dataclasses import dataclass

from nnlib.manifest import ImageTransform
from translator.caffe import schema
from translator.caffe.prototxt import Layer
from translator.caffe.schema import Message
from translator.caffe.wiring import Blob
from translator.errors import TranslationError
from translator.floats import as_typed

_SETTINGS = {
    "Input": "input_param",
    "Data": "data_param",
    "DummyData": "dummy_data_param",
    "HDF5Data": "hdf5_data_param",
    "ImageData": "image_data_param",
    "MemoryData": "memory_data_param",
    "WindowData": "window_data_param",
}


@dataclass(frozen=True)
class Declared:
    batch: int
    sample: tuple[int, ...] | None
    """None where only the database knows."""


def is_input(layer: Layer) -> bool:
    return layer.spec.type in _SETTINGS


def top_level_inputs(net: Message) -> list[Layer]:
    """Turn `input` with `input_shape` or `input_dim` into Input layers."""
    shapes = [list(shape.dim) for shape in net.input_shape] or [
        net.input_dim[i : i + 4] for i in range(0, len(net.input_dim), 4)
    ]
    if (shapes and len(shapes) != len(net.input)) or len(net.input_dim) % 4:
        raise TranslationError(
            f"the inputs {list(net.input)} have the shapes {shapes}. Give each one input_shape, or four input_dim"
        )
    layers = []
    for position, name in enumerate(net.input):
        spec = schema.new("LayerParameter")
        spec.name, spec.type, spec.top[:] = name, "Input", [name]
        if shapes:
            spec.input_param.shape.add().dim[:] = shapes[position]
        layers.append(Layer(spec))
    return layers


def _transform(spec: Message) -> Message:
    """Older nets keep these settings with the data layer's own."""
    transform = schema.new("TransformationParameter")
    for field, value in getattr(spec, _SETTINGS[spec.type]).ListFields():
        if field.name in ("scale", "mean_file", "crop_size"):
            setattr(transform, field.name, value)
    transform.MergeFrom(spec.transform_param)
    return transform


def declared(blob: Blob) -> Declared:
    spec = blob.writer.spec
    settings = getattr(spec, _SETTINGS[spec.type])
    if spec.type in ("Input", "DummyData"):
        shapes = [tuple(shape.dim) for shape in settings.shape]
        if spec.type == "DummyData" and not shapes:
            axes = [settings.num, settings.channels, settings.height, settings.width]
            shapes = [tuple(axis[min(blob.index, len(axis) - 1)] if axis else 0 for axis in axes)]
        shape = shapes[0] if len(shapes) == 1 else next(iter(shapes[blob.index :]), ())
        return (
            Declared(max(shape[0], 1), shape[1:] if min(shape[1:], default=1) > 0 else None)
            if shape
            else Declared(1, None)
        )
    batch = settings.batch_size or 1
    if spec.type == "HDF5Data":
        return Declared(batch, None)
    return Declared(batch, () if blob.index else _image_shape(spec, settings))


def _image_shape(spec: Message, settings: Message) -> tuple[int, ...] | None:
    transform = _transform(spec)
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
    return (channels, *size) if channels and all(size) else None


def image_transform(blob: Blob) -> ImageTransform:
    """Caffe decodes images with OpenCV, so colour comes as BGR even where no transform is stated."""
    spec = blob.writer.spec
    if blob.index or spec.type in ("Input", "DummyData", "HDF5Data"):
        return ImageTransform(bgr=True)
    transform, size = _transform(spec), (spec.image_data_param.new_height, spec.image_data_param.new_width)
    return ImageTransform(
        bgr=True,
        size=size if all(size) else None,
        center_crop=bool(transform.crop_size),
        mean=tuple(as_typed("mean_value", value) for value in transform.mean_value),
        mean_file=transform.mean_file or None,
        scale=as_typed("scale", transform.scale),
    )
