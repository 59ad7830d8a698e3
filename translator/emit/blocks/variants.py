"""Naming a target's functions for a block whose calls have come to differ, through the rewrites or the lowering."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from nnlib.graph import Graph, Node, Scope, ops
from translator.emit.blocks.outline import Block


def name_variants(blocks: Sequence[Block], graph: Graph, name_step: Callable[[Node], str]) -> dict[Block, str]:
    """Return each block's name. The plainest whole one of a kind keeps that, and the others say how they differ.

    One is `<kind>_rest` if a layer has left it to be fused with one outside, as a convolution does with its padding.
    """
    most_products = _count_most_products(graph)
    names = dict.fromkeys(blocks, "")
    plainest_steps: dict[str, list[str]] = {}
    for block in sorted(blocks, key=lambda block: len(block.calls[0].nodes)):
        nodes = block.calls[0].nodes
        name = block.kind if _count_products(nodes) == most_products[block.kind] else f"{block.kind}_rest"
        steps = list(map(name_step, nodes))
        known = plainest_steps.setdefault(name, steps)
        extra = next((step for step in steps if step not in known), None)
        names[block] = f"{name}_with_{extra}" if extra else name
    return names


def _count_most_products(graph: Graph) -> dict[str, int]:
    """Return for each kind of block the most products that a call of it has."""
    calls: dict[Scope, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for scope in node.scopes:
            calls[scope].append(node)
    most: dict[str, int] = defaultdict(int)
    for scope, nodes in calls.items():
        most[scope.kind] = max(most[scope.kind], _count_products(nodes))
    return most


def _count_products(nodes: Iterable[Node]) -> int:
    """Count the convolutions and dense layers, of which one may have become several steps."""
    return len({node.layer for node in nodes if isinstance(node.op, ops.Product)})
