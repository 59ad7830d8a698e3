"""The V0 generation of layers (a `layer` with flat fields inside each `layers`), put into the current one."""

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

_RENAMED = {
    "batchsize": "batch_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
    "shuffle_images": "shuffle",
}


def upgrade(connection: Message) -> tuple[Message, str | None]:
    """Return the LayerParameter, and a field that means nothing to its type."""
    old, layer = connection.layer, schema.new("LayerParameter")
    layer.name, layer.bottom[:], layer.top[:] = old.name, connection.bottom, connection.top
    layer.type, home = _TYPES.get(old.type, (f"V0 {old.type}", None))
    layer.blobs.extend(old.blobs)
    strays = [field.name for field, _ in connection.ListFields() if field.name not in ("layer", "bottom", "top")]
    for field, value in old.ListFields():
        name = _RENAMED.get(field.name, field.name.removeprefix("det_"))
        if name in ("blobs_lr", "weight_decay"):
            v1.set_per_blob(layer, name, value)
        elif home and name in getattr(layer, home).DESCRIPTOR.fields_by_name:
            _store(getattr(layer, home), name, value)
        elif name not in ("name", "type", "blobs"):
            strays.append(field.name)
    return layer, next(iter(strays), None)


def _store(settings: Message, name: str, value: object) -> None:
    if isinstance(present := getattr(settings, name), int | float | str):
        setattr(settings, name, value)
    elif isinstance(value, int):
        present[:] = [value]
    else:
        present.CopyFrom(value)


def fold_padding(specs: list[Message]) -> None:
    """Give each padding layer's margin and bottom to the layers that read it."""
    writers: dict[str, Message] = {}
    for spec in specs:
        for position, name in enumerate(spec.bottom):
            if (padding := writers.get(name)) and padding.type == PADDING:
                if spec.type not in ("Convolution", "Pooling") or len(padding.bottom) != 1:
                    raise TranslationError(
                        f"layer {spec.name!r} reads the padding layer {padding.name!r}, which can only stand between "
                        "one blob and a conv or pool layer. Check the wiring"
                    )
                settings = spec.pooling_param if spec.type == "Pooling" else spec.convolution_param
                _store(settings, "pad", padding.pooling_param.pad)
                spec.bottom[position] = padding.bottom[0]
        writers |= dict.fromkeys(spec.top, spec)
