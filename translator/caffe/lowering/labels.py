"""Short names of Caffe's layer types, for the report's diagram."""

from collections.abc import Sequence

from nnlib.graph import Node

_NAMED_AFTER_THEIR_OP = ("Eltwise", "Pooling")  # what these compute is a setting
_ABBREVIATIONS = {"Average": "Avg", "Convolution": "Conv", "Normalization": "Norm", "Padding": "Pad", "Pooling": "Pool"}


def abbreviate_type(layer_type: str, nodes: Sequence[Node]) -> str:
    """Shorten the type of a layer that became `nodes`."""
    if layer_type in _NAMED_AFTER_THEIR_OP and nodes:
        return type(nodes[-1].op).__name__
    for word, abbreviation in _ABBREVIATIONS.items():
        layer_type = layer_type.replace(word, abbreviation)
    return layer_type
