"""Print the manual's reference of nnlib's layer functions, from their signatures and docstrings.

python -m translator.function_reference > docs/functions.md
"""

import inspect
import sys
import textwrap
from collections import defaultdict

from nnlib import layers

_WIDTH = 120
_INDENT = " " * 4

_INTRODUCTION = """\
# Layer functions

A translated `model.py` is a list of calls to these functions. You can also call them yourself, on NumPy or CuPy arrays:

```python
import numpy as np
import nnlib

x = np.array([[-1, 2]], "float32")
y = nnlib.relu(x)  # [[0, 2]]
dx = nnlib.relu_backward(np.ones_like(y), x)  # [[0, 1]]
```

In shapes, N is the batch, C the channels and T the steps of a sequence. [A plug-in](plugins.md#reference) calls the
forward functions as methods of its `layer`. `python -m translator.function_reference` writes this page."""

TITLES = {
    "nnlib.layers.casts": "Type conversion",
    "nnlib.layers.categories": "Text and categories",
    "nnlib.layers.conditions": "Comparison, selection and rounding",
    "nnlib.layers.conv_recurrent": "Recurrent layers",
    "nnlib.layers.crossentropy": "Losses",
    "nnlib.layers.detection": "Object detection",
    "nnlib.layers.distances": "Losses",
    "nnlib.layers.distributions": "Softmax and its relatives",
    "nnlib.layers.dot_attention": "Attention",
    "nnlib.layers.fused": "Fused layers and weight folding",
    "nnlib.layers.indices": "Embedding, gather, one-hot and top-k",
    "nnlib.layers.linear": "Convolution and dense layers",
    "nnlib.layers.moving_statistics": "Normalization",
    "nnlib.layers.augmentation": "Image augmentation",
    "nnlib.layers.noise": "Dropout and noise",
    "nnlib.layers.patches": "Reshaping, splitting and joining",
    "nnlib.layers.philox": "Dropout and noise",
    "nnlib.layers.recurrent": "Recurrent layers",
    "nnlib.layers.regions": "Object detection",
    "nnlib.layers.resizing": "Upsampling and resizing",
    "nnlib.layers.run_time_sizes": "Sizes at run time",
    "nnlib.layers.shaping": "Reshaping, splitting and joining",
    "nnlib.layers.text": "Text and categories",
    "nnlib.layers.unpooling": "Pooling",
    "nnlib.layers.upsampling": "Upsampling and resizing",
}
"""The modules whose family is not titled by their file name. Modules with one title share a section."""

_Family = dict[str, list[str]]  # each of its modules, with the names of that module's functions


def _title_of(module: str) -> str:
    file_name = module.rpartition(".")[2]
    return TITLES.get(module, file_name.replace("_", " ").capitalize())


def _group_by_family() -> dict[str, _Family]:
    """Group the public functions by title and then by module, with each backward function after its forward one."""
    families: dict[str, _Family] = defaultdict(lambda: defaultdict(list))
    for name in sorted(layers.__all__, key=lambda name: (name.removesuffix("_backward"), name)):
        module = getattr(layers, name).__module__
        families[_title_of(module)][module].append(name)
    return dict(sorted(families.items()))


def _format_index_row(title: str, family: _Family) -> str:
    anchor = title.lower().replace(",", "").replace(" ", "-")
    forward_names = [f"`{name}`" for names in family.values() for name in names if not name.endswith("_backward")]
    return f"| [{title}](#{anchor}) | {', '.join(forward_names)} |"


def _format_function(name: str) -> str:
    """Format the signature without its annotations, and the docstring below it, as `help` does."""
    function = getattr(layers, name)
    parameters = inspect.signature(function).parameters.values()
    signature = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    heading = textwrap.fill(f"{name}{signature}", _WIDTH, subsequent_indent=2 * _INDENT)
    docstring = inspect.getdoc(function)
    return f"{heading}\n{textwrap.indent(docstring, _INDENT)}" if docstring else heading


def _format_module(module: str, names: list[str]) -> str:
    """Format the module's docstring, and its functions in a code block, where Markdown leaves their formulas alone."""
    functions = "\n\n".join(map(_format_function, names))
    return f"{inspect.getdoc(sys.modules[module])}\n\n```text\n{functions}\n```"


def format_page() -> str:
    families = _group_by_family()
    index = [_format_index_row(title, family) for title, family in families.items()]
    parts = [
        _INTRODUCTION,
        "\n".join(["| Family | Forward functions |", "|---|---|", *index]),
        str(inspect.getdoc(layers)),
    ]
    for title, family in families.items():
        parts.append(f"## {title}")
        parts.extend(_format_module(module, names) for module, names in family.items())
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(format_page(), end="")
