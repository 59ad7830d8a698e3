"""Upgrading V1 layers (`layers`, with an enum type) to the current format."""

import re
from collections.abc import Iterable

from translator.caffe.files import schema
from translator.caffe.files.scanner import STRING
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
_RENAMED_FIELDS = {
    "CONVOLUTION": {"hole": "dilation"},  # DeepLab 1
    "CONVOLUTION3D": {"convolution_param": "convolution3d_param"},  # C3D 1.0, as 1.1 spells it
    "DECONVOLUTION3D": {"convolution_param": "convolution3d_param"},
    "POOLING3D": {"pooling_param": "pooling3d_param"},
}
_STRING_OR_TYPE = re.compile(rf"{STRING}|\btype\s*+:\s*+([A-Z]\w*+)")


def respell_forks(text: str) -> tuple[str, str | None]:
    """Return a layer's text in the schema's words, and a name for its type if the enum lacks that.

    The name is none of the current format's, whose layers may compute something else.
    """
    known = schema.new_message("V1LayerParameter").DESCRIPTOR.enum_values_by_name
    kind = next((match for match in _STRING_OR_TYPE.finditer(text) if match[1]), None)
    if not kind:
        return text, None
    if kind[1] not in known:
        return text[: kind.start(1)] + "NONE" + text[kind.end(1) :], f"V1 {kind[1]:.200}"
    renamed = _RENAMED_FIELDS.get(kind[1], {})
    return re.sub(rf"{STRING}|\w++", lambda token: renamed.get(token[0], token[0]), text), None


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
        elif field.name not in ("type", "strict_dim"):  # stored shapes are always checked
            getattr(layer, field.name).MergeFrom(value)
    return layer
