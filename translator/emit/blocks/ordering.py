"""Ordering steps so that each branch runs to its end before the next starts. Only then is a repeat a run of steps."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from nnlib.graph import Node, Tensor
from translator.emit.blocks.outline import BlockCall, Step


def order_by_branch(call: BlockCall) -> list[Node]:
    """Return the call's nodes, with each layer right behind all that only it needs, and otherwise in their order."""
    layers = [list(run) for _, run in itertools.groupby(call.steps, _layer_of)]
    exit_position = len(layers)
    children = defaultdict(list)
    for position, parent in enumerate(_find_post_dominators(layers, call.results)):
        children[parent].append(position)

    reversed_order = []
    pending = children[exit_position]
    while pending:
        position = pending.pop()
        reversed_order.append(position)
        pending += children[position]
    steps = [step for position in reversed(reversed_order) for step in layers[position]]
    return [node for step in steps for node in (order_by_branch(step) if isinstance(step, BlockCall) else [step])]


def _layer_of(step: Step) -> object:
    return step if isinstance(step, BlockCall) else step.layer


def _find_post_dominators(layers: Sequence[Sequence[Step]], outputs: Sequence[Tensor]) -> list[int]:
    """Return for each layer the position of the first one through which all its paths to the outputs lead."""
    exit_position = len(layers)
    readers = defaultdict(list)
    for position, steps in enumerate(layers):
        for tensor in {x for step in steps for x in step.present}:
            readers[tensor].append(position)
    for tensor in outputs:
        readers[tensor].append(exit_position)

    dominators = [exit_position] * len(layers)
    for position in reversed(range(len(layers))):
        results = (y for step in layers[position] for y in step.results)
        later = sorted({reader for y in results for reader in readers[y] if reader > position}) or [exit_position]
        meeting = later[0]
        for reader in later[1:]:
            while meeting != reader:
                meeting, reader = sorted((dominators[min(meeting, reader)], max(meeting, reader)))
        dominators[position] = meeting
    return dominators
