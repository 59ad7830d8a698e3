"""The V1 generation of layers (`layers`, with an enum type), put into the current one."""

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


def set_per_blob(layer: Message, old_field: str, values: Iterable[object]) -> None:
    """Spread one of the old lists over the layer's `param` entries."""
    for position, value in enumerate(values):
        spec = layer.param[position] if position < len(layer.param) else layer.param.add()
        setattr(spec, _PARAM_LISTS[old_field], value)


def upgrade(old: Message) -> Message:
    layer, kind = schema.new("LayerParameter"), schema.enum_name(old, "type")
    layer.type = _TYPES.get(kind) or kind.title().replace("_", "")
    for field, value in old.ListFields():
        if field.name in _PARAM_LISTS:
            set_per_blob(layer, field.name, value)
        elif field.name == "name":
            layer.name = value
        elif field.name != "type":
            getattr(layer, field.name).MergeFrom(value)
    return layer
