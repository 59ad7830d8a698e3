"""The comments that show a layer's own code, above the calls that it became."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from nnlib.common import printable
from nnlib.graph import Node
from translator.common.quoting import comment

SourceCode: TypeAlias = Mapping[str, Sequence[str]]
"""The lines of each layer that has code, by its name."""

_WIDTH = 108
# Without it, a line of a stranger's code could pass for a directive to a linter or a formatter.
_MARGIN = "| "


def comments_by_node(nodes: Iterable[Node], code: SourceCode) -> dict[Node, list[str]]:
    """Return the comment lines for the first node of each layer that has code."""
    comments: dict[Node, list[str]] = {}
    shown = set()
    for node in nodes:
        for layer in dict.fromkeys([node.layer, *node.layer.split(" + ")]):
            if layer in code and layer not in shown:
                shown.add(layer)
                comments.setdefault(node, []).extend(_format_code(code[layer]))
    return comments


def _format_code(lines: Sequence[str]) -> list[str]:
    wrapped = (
        textwrap.wrap(printable(line).replace("#", r"\x23"), _WIDTH, subsequent_indent=" " * 8) for line in lines
    )
    return [comment(f"{_MARGIN}{piece}") for pieces in wrapped for piece in pieces]
