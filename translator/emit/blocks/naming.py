"""Naming a block's function: as its author did, by the words that its layers' names share, or by what it does."""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence

import numpy as np

from nnlib.graph import Family, Node, ops
from translator.common.naming import to_snake_case
from translator.emit.blocks.arguments import common_start
from translator.emit.blocks.outline import Block, BlockCall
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
        longer = _list_longer_names(name, block, smallest.setdefault(name, block))
        names[block] = next((each for each in longer if each not in names.values()), name)
    return {block: name[:_LONGEST_NAME] for block, name in names.items()}


def _words_of(name: str) -> list[str]:
    """Return a name's words, without its numbers and the letters that count, as in "res2a"."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])", name)]


def _shared_words(names: Iterable[str]) -> list[str]:
    first, *others = map(_words_of, names)
    shared = functools.reduce(set.intersection, map(set, others), set(first))
    return [word for word in dict.fromkeys(first) if word in shared]


def _name_by_author(block: Block) -> str:
    titles = [call.scope.title for call in block.calls if call.scope and call.scope.title]
    if not titles:
        return ""
    if len(set(titles)) == 1:
        return to_snake_case(titles[0].rpartition(">")[2])
    return "_".join(_shared_words(titles)) or titles[0].lower()


def _name_by_layers(block: Block) -> str:
    nodes = block.calls[0].nodes
    joins = [position for position, node in enumerate(nodes) if count_sources(node) > 1]
    if not joins and len(nodes) <= _LONGEST_LISTING:
        return "_".join(map(_name_op, nodes))
    words = _shared_words(_find_prefix(call.nodes) for call in block.calls)
    if not words and joins:  # an author often leaves the layers without weights unnamed
        words = _shared_words(_find_prefix(_list_weights_and_joins(call)) for call in block.calls)
    if not words and joins:
        words = _shared_words(_find_unit(call.nodes[joins[-1]].layer) for call in block.calls)
    # A framework's own names only repeat the op's.
    if words in ([], ["block"]) or any(words[0].startswith(node.op.name) and len(words) == 1 for node in nodes):
        words = [_describe(nodes, joins)]
    return "_".join(words[-_MOST_WORDS:] if "block" in words[-_MOST_WORDS:] else [*words[-_MOST_WORDS:], "block"])


def _list_weights_and_joins(call: BlockCall) -> list[Node]:
    return [node for node in call.nodes if len(node.present) > 1]


def _find_prefix(nodes: Sequence[Node]) -> str:
    """Return the words that the layers' names start with. Those after a count name a part, as "se" in "stage2_se"."""
    words = common_start([_words_of(node.layer) for node in nodes])
    unit = re.match(r".*\d", "".join(common_start([node.layer for node in nodes])))
    part = words[len(_words_of(unit[0])) :] if unit else []
    return "_".join(part if part and "block" not in part else words)


def _find_unit(layer: str) -> str:
    """Return what a join's name calls its unit: all before a count in its middle, or else the first word."""
    unit, *rest = re.split(r"\d+", layer, maxsplit=1)
    has_count_inside = bool(rest) and bool(_words_of(rest[0]))
    return unit if has_count_inside else "".join(_words_of(layer)[:1])


def _name_op(node: Node) -> str:
    if isinstance(node.op, ops.Conv) and node.op.groups > 1:
        return "depthwise" if node.present[1].shape[1] == 1 else "grouped_conv"
    return _SHORT_OP_NAMES.get(node.op.name, node.op.name)


def find_main_node(nodes: Iterable[Node]) -> Node:
    return min(nodes, key=lambda node: list(Family).index(node.op.family))


def _describe(nodes: Sequence[Node], joins: Sequence[int]) -> str:
    main = find_main_node(nodes)
    is_residual = joins and isinstance(nodes[joins[-1]].op, ops.Add)
    if is_residual and main.op.family is not Family.SEQUENCE:
        return "residual"
    is_separable = main.op.family is Family.CONVOLUTION and "depthwise" in map(_name_op, nodes)
    return "depthwise" if is_separable else _name_op(main)


def _list_longer_names(name: str, block: Block, namesake: Block) -> list[str]:
    """Return names that say what `block` has and its smallest namesake lacks, the best first."""
    inner_calls = [step for step in block.calls[0].steps if isinstance(step, BlockCall) and step.block is namesake]
    if len(inner_calls) > 1 and name.endswith("_block"):
        return [f"{name.removesuffix('_block')}_stage"]
    known = {*name.split("_"), *_list_features(namesake)}
    return [f"{name}_with_{word}" for word in _list_features(block) if word not in known]


def _list_features(block: Block) -> list[str]:
    """Return words for what a block has, the most telling first."""
    features = _describe_sum(block.calls[0])
    if all(any(map(_downsamples, call.nodes)) for call in block.calls):
        features.append("downsampling")
    features += map(_name_op, block.calls[0].nodes)
    layers = zip(*([node.layer for node in call.nodes] for call in block.calls), strict=True)
    features += (word for word in itertools.chain(*map(_shared_words, layers)) if len(word) > 2)
    if "residual" in features:  # for a block whose name has that word already
        features.append("identity")
    return features


def _describe_sum(call: BlockCall) -> list[str]:
    """Return "residual" if its last sum adds an input, and "shortcut" if that passes through layers too."""
    nodes = [step for step in call.steps if isinstance(step, Node)]
    sums = [node for node in nodes if isinstance(node.op, ops.Add) and count_sources(node) > 1]
    return ["shortcut" if set(node.present).isdisjoint(call.present) else "residual" for node in sums[-1:]]


def _downsamples(node: Node) -> bool:
    return isinstance(node.op, ops.Conv | ops.Pool) and bool(np.max(node.op.stride) > 1)
