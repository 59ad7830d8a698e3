"""Upgrading V0 layers (a `layer` with flat fields inside each `layers`) to the current format."""

from translator.caffe.files import schema, v1
from translator.caffe.files.schema import Message
from translator.common.errors import TranslationError

PADDING = "V0 padding"
"""The type of a layer that only says how the next one pads."""

_TYPES = {
    "accuracy": ("Accuracy", None),
    "bnll": ("BNLL", None),
    "concat": ("Concat", "concat_param"),
    "conv": ("Convolution", "convolution_param"),
    "data": ("Data", "data_param"),
    "dropout": ("Dropout", "dropout_param"),
    "euclidean_loss": ("EuclideanLoss", None),
    "flatten": ("Flatten", None),
    "hdf5_data": ("HDF5Data", "hdf5_data_param"),
    "hdf5_output": ("HDF5Output", None),
    "im2col": ("Im2col", "convolution_param"),
    "images": ("ImageData", "image_data_param"),
    "infogain_loss": ("InfogainLoss", "infogain_loss_param"),
    "innerproduct": ("InnerProduct", "inner_product_param"),
    "lrn": ("LRN", "lrn_param"),
    "multinomial_logistic_loss": ("MultinomialLogisticLoss", None),
    "padding": (PADDING, "pooling_param"),
    "pool": ("Pooling", "pooling_param"),
    "relu": ("ReLU", None),
    "sigmoid": ("Sigmoid", None),
    "softmax": ("Softmax", None),
    "softmax_loss": ("SoftmaxWithLoss", None),
    "split": ("Split", None),
    "tanh": ("TanH", None),
    "window_data": ("WindowData", "window_data_param"),
}
"""Each type's current name, and the message that takes its fields."""

_RENAMED_FIELDS = {
    "batchsize": "batch_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
    "shuffle_images": "shuffle",
}


def upgrade_layer(connection: Message) -> tuple[Message, str | None]:
    """Return the LayerParameter, and the first field that does not apply to its type."""
    old = connection.layer
    layer = schema.new_message("LayerParameter")
    layer.name = old.name
    layer.bottom[:] = connection.bottom
    layer.top[:] = connection.top
    layer.type, settings_field = _TYPES.get(old.type, (f"V0 {old.type}", None))
    layer.blobs.extend(old.blobs)
    stray_fields = [field.name for field, _ in connection.ListFields() if field.name not in ("layer", "bottom", "top")]
    for field, value in old.ListFields():
        name = _RENAMED_FIELDS.get(field.name, field.name.removeprefix("det_"))
        if name in ("blobs_lr", "weight_decay"):
            v1.set_param_specs(layer, name, value)
        elif settings_field and name in getattr(layer, settings_field).DESCRIPTOR.fields_by_name:
            _set_field(getattr(layer, settings_field), name, value)
        elif name not in ("name", "type", "blobs"):
            stray_fields.append(field.name)
    return layer, next(iter(stray_fields), None)


def _set_field(settings: Message, name: str, value: object) -> None:
    """Set a scalar field, a repeated field to one value, or a nested message."""
    present = getattr(settings, name)
    if isinstance(present, int | float | str):
        setattr(settings, name, value)
    elif isinstance(value, int):
        present[:] = [value]
    else:
        present.CopyFrom(value)


def fold_padding(specs: list[Message]) -> None:
    """Give each padding layer's margin and bottom to the layers that read it."""
    producers: dict[str, Message] = {}
    for spec in specs:
        for position, name in enumerate(spec.bottom):
            padding = producers.get(name)
            if padding and padding.type == PADDING:
                if spec.type not in ("Convolution", "Pooling") or len(padding.bottom) != 1:
                    raise TranslationError(
                        f"layer {spec.name!r} reads the padding layer {padding.name!r}, which can only stand between "
                        "one blob and a conv or pool layer. Check the wiring"
                    )
                settings = spec.pooling_param if spec.type == "Pooling" else spec.convolution_param
                _set_field(settings, "pad", next(iter(padding.pooling_param.pad), 0))
                spec.bottom[position] = padding.bottom[0]
        producers |= dict.fromkeys(spec.top, spec)
