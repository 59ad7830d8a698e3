"""Naming a block's function: as its author did, by the words that its layers' names share, or by what it does."""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence

from nnlib.graph import Family, Node, ops
from translator.emit.blocks.arguments import common_start
from translator.emit.blocks.outline import Block
from translator.emit.blocks.repeats import count_sources

_SHORT_OP_NAMES = {"batch_norm": "bn", "conv_transpose": "deconv"}
_LONGEST_LISTING = 4
_MOST_WORDS = 3
_LONGEST_NAME = 45


def suggest_names(blocks: Sequence[Block]) -> dict[Block, str]:
    """Return a name for each block. Of namesakes the smallest keeps it, and the others say what they have besides."""
    names: dict[Block, str] = {}
    smallest: dict[str, Block] = {}
    for block in sorted(blocks, key=lambda block: len(block.calls[0].nodes)):
        name = _name_by_author(block) or _name_by_layers(block)
        extra = _find_extra(block, smallest.setdefault(name, block))
        names[block] = (f"{name}_with_{extra}" if extra else name)[:_LONGEST_NAME]
    return names


def _words_of(name: str) -> list[str]:
    """Return a name's words, without its numbers and the letters that count, as in "res2a"."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])", name)]


def _shared_words(names: Iterable[str]) -> list[str]:
    first, *others = map(_words_of, names)
    shared = functools.reduce(set.intersection, map(set, others), set(first))
    return [word for word in dict.fromkeys(first) if word in shared]


def _name_by_author(block: Block) -> str:
    titles = [call.scope.title for call in block.calls if call.scope and call.scope.title]
    if len(set(titles)) == 1:
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", titles[0].rpartition(">")[2]).lower()
    return "_".join(_shared_words(titles)) or titles[0].lower() if titles else ""


def _name_by_layers(block: Block) -> str:
    nodes = block.calls[0].nodes
    joins = [position for position, node in enumerate(nodes) if count_sources(node) > 1]
    if not joins and len(nodes) <= _LONGEST_LISTING:
        return "_".join(map(_name_op, nodes))
    prefixes = ("_".join(common_start([_words_of(node.layer) for node in call.nodes])) for call in block.calls)
    words = _shared_words(prefixes)
    if not words and joins:
        words = _shared_words(call.nodes[joins[-1]].layer for call in block.calls)[:1]
    # A framework's own names only repeat the op's.
    if words in ([], ["block"]) or any(words[0].startswith(node.op.name) and len(words) == 1 for node in nodes):
        words = [_describe(nodes, joins)]
    return "_".join(words[-_MOST_WORDS:] if "block" in words[-_MOST_WORDS:] else [*words[-_MOST_WORDS:], "block"])


def _name_op(node: Node) -> str:
    if isinstance(node.op, ops.Conv) and node.op.groups > 1:
        return "depthwise" if node.present[1].shape[1] == 1 else "grouped_conv"
    return _SHORT_OP_NAMES.get(node.op.name, node.op.name)


def find_main_node(nodes: Iterable[Node]) -> Node:
    return min(nodes, key=lambda node: list(Family).index(node.op.family))


def _describe(nodes: Sequence[Node], joins: Sequence[int]) -> str:
    main = find_main_node(nodes)
    is_residual = joins and isinstance(nodes[joins[-1]].op, ops.Add)
    return "residual" if is_residual and main.op.family is not Family.SEQUENCE else _name_op(main)


def _describe_sum(block: Block) -> list[str]:
    """Return "residual" if its last sum adds an input, and "shortcut" if that passes through layers too."""
    call = block.calls[0]
    nodes = [step for step in call.steps if isinstance(step, Node)]
    sums = [node for node in nodes if isinstance(node.op, ops.Add) and count_sources(node) > 1]
    return ["shortcut" if set(node.present).isdisjoint(call.present) else "residual" for node in sums[-1:]]


def _find_extra(block: Block, namesake: Block) -> str | None:
    """Return a word for what `block` has and its namesake lacks."""

    def list_words(each: Block) -> list[str]:
        layers = zip(*([node.layer for node in call.nodes] for call in each.calls), strict=True)
        own_words = itertools.chain(*map(_shared_words, layers))
        return [*_describe_sum(each), *map(_name_op, each.calls[0].nodes), *(w for w in own_words if len(w) > 2)]

    known = set(list_words(namesake))
    return next((word for word in list_words(block) if word not in known), None)
