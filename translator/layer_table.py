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


def _table(headings: tuple[str, str], rows: Iterable[tuple[str, Iterable[str]]]) -> str:
    lines = [f"| {headings[0]} | {headings[1]} |", "|---|---|"]
    return "\n".join(lines + [f"| {title} | {', '.join(names)} |" for title, names in rows])


def _families(table: Mapping[str, Callable[..., Any]], marked: Collection[str] = ()) -> dict[str, list[str]]:
    """A family is a file of lowerings."""
    families = defaultdict(list)
    for kind in sorted(table):
        title = table[kind].__module__.rpartition(".")[2].replace("_", " ").capitalize()
        families[title].append(kind + " †" * (kind in marked))
    return dict(sorted(families.items()))


def text() -> str:
    internal = (wrappers.FOLD, wrappers.UNFOLD, wrappers.COPY)
    own = _families({kind: each for kind, each in keras.TABLE.items() if kind not in internal and kind[:3] != "op "})
    own |= {"Wrappers": list(wrappers.KINDS), "Activation functions": sorted(FUNCTIONS)}
    spellings = ((op, (f"`{name}`" for name in names)) for op, names in sorted(SPELLINGS.items()))
    parts = [
        "# Layers",
        textwrap.fill(_INTRODUCTION, 120),
        "## Keras",
        _table(("Family", "Classes"), own.items()),
        "## Caffe",
        textwrap.fill(_UNCHECKED, 120),
        _table(("Family", "Types"), _families(caffe.TABLE, caffe.UNCHECKED).items()),
        "## Bare ops in Keras",
        _table(("Op", "As TFOpLambda, TensorFlowOpLayer and Keras 3 save it"), spellings),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(text(), end="")
