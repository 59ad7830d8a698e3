"""Upgrading V1 layers (`layers`, with an enum type) to the current format."""

from collections.abc import Iterable

from translator.caffe.files import schema
from translator.caffe.files.schema import Message

_TYPES = {
    "ABSVAL": "AbsVal",
    "ARGMAX": "ArgMax",
    "BNLL": "BNLL",
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "LRN": "LRN",
    "MVN": "MVN",
    "RELU": "ReLU",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "TANH": "TanH",
}
"""The types that are not simply the enum's name in camel case."""

_PARAM_LISTS = {"param": "name", "blob_share_mode": "share_mode", "blobs_lr": "lr_mult", "weight_decay": "decay_mult"}


def set_param_specs(layer: Message, old_field: str, values: Iterable[object]) -> None:
    """Spread one of the old lists over the layer's `param` entries."""
    for position, value in enumerate(values):
        spec = layer.param[position] if position < len(layer.param) else layer.param.add()
        setattr(spec, _PARAM_LISTS[old_field], value)


def upgrade_layer(old: Message) -> Message:
    layer = schema.new_message("LayerParameter")
    kind = schema.enum_name(old, "type")
    layer.type = _TYPES.get(kind) or kind.title().replace("_", "")
    for field, value in old.ListFields():
        if field.name in _PARAM_LISTS:
            set_param_specs(layer, field.name, value)
        elif field.name == "name":
            layer.name = value
        elif field.name != "type":
            getattr(layer, field.name).MergeFrom(value)
    return layer
