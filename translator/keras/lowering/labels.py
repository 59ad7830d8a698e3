"""Short names of Keras's layer classes, for the report's diagram."""

from collections.abc import Sequence

from nnlib.graph import Family, Node

_ABBREVIATIONS = {
    "Average": "Avg",
    "Concatenate": "Concat",
    "Convolution": "Conv",
    "MultiHead": "",
    "Normalization": "Norm",
    "Padding": "Pad",
    "Pooling": "Pool",
}


def abbreviate_class(class_name: str, nodes: Sequence[Node]) -> str:
    """Shorten the class of a layer that became `nodes`. An Activation is named after its function."""
    if class_name == "Activation" and nodes and nodes[-1].op.family is Family.ACTIVATION:
        return nodes[-1].op.name
    for word, abbreviation in _ABBREVIATIONS.items():
        class_name = class_name.replace(word, abbreviation)
    return class_name
