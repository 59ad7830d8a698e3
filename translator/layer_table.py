"""Print the manual's table of layers, from the readers' own tables.

python -m translator.layer_table > docs/layers.md
"""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from translator.caffe import layers as caffe
from translator.keras import layers as keras
from translator.keras.bare import SPELLINGS
from translator.keras.layers import unread
from translator.keras.layers.activations import FUNCTIONS
from translator.keras.lowering import wrappers

_INTRODUCTION = (
    "Each of these runs on every engine, forward and backward, but for the limits in [Keras](keras.md) and "
    "[Caffe](caffe.md). Any other layer is refused by name, unless [a plug-in](plugins.md) defines it. "
    "`python -m translator.layer_table` writes this page."
)
_UNCHECKED = (
    "A type marked † has been checked only against its definition, because neither OpenCV nor a result recorded from "
    "Caffe has it."
)

TITLES = {
    "translator.caffe.layers.activations": "Activations and dropout",
    "translator.caffe.layers.inner_product": "Inner product and embedding",
    "translator.caffe.layers.losses": "Losses and accuracy",
    "translator.caffe.layers.regions": "Detection",
    "translator.caffe.layers.resizing": "Resizing and padding",
    "translator.caffe.layers.shape": "Reshaping, splitting and joining",
    "translator.caffe.layers.volumes": "Video and volumes",
    "translator.keras.layers.applications": "Layers of keras.applications",
    "translator.keras.layers.einsum_dense": "Dense",
    "translator.keras.layers.images": "Image preprocessing",
    "translator.keras.layers.augmentation": "Image augmentation",
    "translator.keras.layers.layer_norms": "Normalization",
    "translator.keras.layers.locally_connected": "Convolution",
    "translator.keras.layers.multi_head_attention": "Attention",
    "translator.keras.layers.noise": "Dropout and noise",
    "translator.keras.layers.pooling": "Pooling and upsampling",
    "translator.keras.layers.preprocessing": "Text and categories",
    "translator.keras.layers.sequences": "Embedding, masking and repeating",
    "translator.keras.layers.spectral_norm": "Normalization",
    "translator.keras.layers.shaping": "Reshaping and identity",
}
"""The modules whose family is not titled by their file name. Modules with one title share a row."""


def _format_table(headings: tuple[str, str], rows: Iterable[tuple[str, Iterable[str]]]) -> str:
    lines = [f"| {headings[0]} | {headings[1]} |", "|---|---|"]
    return "\n".join(lines + [f"| {title} | {', '.join(names)} |" for title, names in rows])


def _title_of(module: str) -> str:
    file_name = module.rpartition(".")[2]
    return TITLES.get(module, file_name.replace("_", " ").capitalize())


def _group_by_family(table: Mapping[str, Callable[..., Any]], marked: Collection[str] = ()) -> dict[str, list[str]]:
    """Group a reader's layer types by the title of the module that lowers them. The `marked` ones get a †."""
    families = defaultdict(list)
    for kind in sorted(table):
        families[_title_of(table[kind].__module__)].append(f"{kind} †" if kind in marked else kind)
    return dict(sorted(families.items()))


def format_page() -> str:
    internal = (wrappers.FOLD, wrappers.UNFOLD, wrappers.COPY)
    classes = {
        kind: lower for kind, lower in keras.TABLE.items() if kind not in internal and not kind.startswith("op ")
    }
    keras_families = _group_by_family(classes)
    keras_families |= {
        "Wrappers": ["Pipeline", *wrappers.KINDS],
        "Others": ["InputLayer", "Lambda", "SyncBatchNormalization"],
        "Activation functions": sorted(FUNCTIONS),
    }
    unread_by_reason = defaultdict(list)
    for kind, reason in sorted(unread.REASONS.items()):
        unread_by_reason[reason].append(kind)
    spellings = [(op, [f"`{name}`" for name in names]) for op, names in sorted(SPELLINGS.items())]
    parts = [
        "# Layers",
        textwrap.fill(_INTRODUCTION, 120),
        "## Keras",
        _format_table(("Family", "Classes"), keras_families.items()),
        "These classes of `keras.layers` and `tf_keras.layers` are not read:",
        _format_table(("Reason", "Classes"), unread_by_reason.items()),
        "## Caffe",
        textwrap.fill(_UNCHECKED, 120),
        _format_table(("Family", "Types"), _group_by_family(caffe.TABLE, caffe.UNCHECKED).items()),
        "## Bare ops in Keras",
        _format_table(("Op", "As TFOpLambda, TensorFlowOpLayer and Keras 3 save it"), spellings),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(format_page(), end="")
