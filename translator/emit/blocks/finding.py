"""Deciding a model's blocks: its nested models, its custom layers, and the runs of layers that repeat."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from nnlib.graph import Graph, ModalOp, Node, Param, Scope, Tensor, ops
from translator.common.naming import Namer
from translator.emit.blocks.naming import suggest_names
from translator.emit.blocks.ordering import order_by_branch
from translator.emit.blocks.outline import Block, BlockCall, Outline, nodes_of, outline
from translator.emit.blocks.repeats import find_repeats

_DEEPEST_NESTING = 6
_ROUNDS = 4
"""Each finds repeats in and around the blocks of the one before."""


def statement_key(node: Node) -> Hashable:
    """Return what nodes must share to be one statement. Their other attributes can become arguments."""
    op = node.op
    roles = tuple(x and _role_of(x) for _, x in node.named_operands())
    mode = op.training if isinstance(op, ModalOp) else None
    return op.name, roles, len(node.results), mode, isinstance(op, ops.Conv) and op.groups > 1


def _role_of(operand: Tensor) -> str:
    """Return the end of a parameter's name, such as "kernel"."""
    return operand.name.rpartition("/")[2] if isinstance(operand, Param) else ""


def find_blocks(graphs: Sequence[Graph], reserved: Iterable[str]) -> list[Graph]:
    """Return the graphs with the calls of blocks as their nodes' scopes, in an order that keeps each call together.

    A scope's `kind` is its function's name, which is none of `reserved`. The tensors stay the same objects.
    """
    marked = [_mark_blocks(graph) for graph in graphs]
    outlined = outline(marked, statement_key, keep=_is_worth_a_function)
    namer = Namer(reserved)
    names = {block: namer.fresh(name) for block, name in suggest_names(outlined.blocks).items()}
    return [
        replace(graph, nodes=list(_rescope(top.calls[0], (), names)))
        for graph, top in zip(graphs, outlined.graphs, strict=True)
    ]


def _is_worth_a_function(block: Block) -> bool:
    call = block.calls[0]
    return len(call.steps) > 1 and (len(block.calls) > 1 or bool(call.scope and call.scope.title))


def _rescope(call: BlockCall, scopes: tuple[Scope, ...], names: dict[Block, str]) -> Iterator[Node]:
    for step in call.steps:
        if isinstance(step, Node):
            yield replace(step, scopes=scopes)
        elif len(call.steps) == 1:  # it is the whole network
            yield from _rescope(step, scopes, names)
        else:
            yield from _rescope(step, (*scopes, Scope(step.nodes[-1].layer, names[step.block])), names)


def _mark_blocks(graph: Graph) -> Graph:
    """Return a copy whose scopes are the authored ones and the repeats. Without repeats, its order stays."""
    nodes = [
        replace(node, scopes=tuple(scope for scope in node.scopes if scope.title)[:_DEEPEST_NESTING])
        for node in graph.nodes
    ]
    authored = replace(graph, nodes=nodes)
    ordered = order_by_branch(outline([authored], statement_key).graphs[0].calls[0])
    marked = replace(graph, nodes=ordered) if _list_updates(ordered) == _list_updates(nodes) else authored
    rounds = itertools.takewhile(_mark_repeats, (outline([marked], statement_key) for _ in range(_ROUNDS)))
    return marked if list(rounds) else authored


def _list_updates(nodes: Iterable[Node]) -> dict[Tensor, list[Node]]:
    """Return the batch normalisations that move each stored mean. Their order decides its value."""
    updates = defaultdict(list)
    for node in nodes:
        if isinstance(node.op, ops.BatchNorm):
            updates[node.present[1]].append(node)
    return updates


def _mark_repeats(outlined: Outline) -> bool:
    """Give the nodes of each repeat a further scope, in place. Return whether there is any."""
    groups = find_repeats([*outlined.blocks, *outlined.graphs], statement_key)
    for run in itertools.chain(*groups):
        for call in run.block.calls:
            nodes = [node for step in call.steps[run.start : run.stop] for node in nodes_of(step)]
            depth = nodes[0].scopes.index(call.scope) + 1 if call.scope else 0
            scope = Scope("", "repeat")
            for node in nodes:
                node.scopes = (*node.scopes[:depth], scope, *node.scopes[depth:])
    return bool(groups)
