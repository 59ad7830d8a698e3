"""A small pattern matcher. It walks the graph once, and offers each node to every rule, again after each change.

A pattern is a node, or a node and the one that makes an operand of it. Longer chains fuse a pair at a time.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from nnlib.graph.builder import check_fits, check_node
from nnlib.graph.core import Graph, Node
from nnlib.graph.names import UniqueNames
from nnlib.graph.op import Op
from nnlib.graph.tensors import Tensor

Kinds = tuple[type[Op], ...]


class RewriteError(Exception):
    """A rewrite made a graph whose shapes or types do not fit. That is a fault of nn2dml, not of the model."""


class RewriteState:
    """The graph as rewritten so far."""

    def __init__(self, graph: Graph) -> None:
        self.producers: dict[Tensor, Node] = {}
        self.weight_names = UniqueNames(*(param.name for param in graph.params))
        self.use_counts = Counter(
            [*graph.outputs.values(), *(tensor for node in graph.nodes for tensor in node.present)]
        )


@dataclass(frozen=True)
class Match:
    first: Node
    second: Node
    """It reads the result of `first`. For a pattern of one node, both are that node."""
    context: RewriteState

    @property
    def others(self) -> list[Tensor]:
        """What else the second node reads."""
        return [tensor for tensor in self.second.present if tensor is not self.first.results[0]]

    @property
    def layers(self) -> str:
        """The source layers' names, without the middle of a very long run."""
        names = list(dict.fromkeys([*self.first.layer.split(" + "), *self.second.layer.split(" + ")]))
        return " + ".join(names if len(names) <= 8 else [*names[:4], "...", *names[-3:]])

    def merge_nodes(self, op: Op, *operands: Tensor | None) -> Node:
        """Return a node in place of both, in the scopes that they share."""
        shared = itertools.takewhile(self.second.scopes.__contains__, self.first.scopes)
        return Node(op, operands, self.second.results, self.layers, scopes=tuple(shared))


class Rule:
    """What to match, when that is safe, and what to build."""

    name: ClassVar[str]
    first: Kinds = ()
    """Empty for a pattern of one node. Subclasses of these ops do not match."""
    second: Kinds

    def matches(self, match: Match) -> bool:
        """Narrow the pattern. What fails here is not worth a line of explanation."""
        return True

    def declines(self, match: Match) -> str | None:
        """Return the reason why the rewrite would be wrong or wasteful."""
        return None

    def build(self, match: Match) -> list[Node] | Tensor:
        """Return the nodes that replace the match, of which the last gives its result; or an equal tensor."""
        raise NotImplementedError


@dataclass(frozen=True)
class Event:
    rule: str
    layers: str
    declined: str | None = None


def rewrite(graph: Graph, rules: Sequence[Rule]) -> tuple[Graph, list[Event]]:
    rewriter = _Rewriter(graph, rules)
    for node in graph.nodes:
        rewriter.add(node)
    outputs = {name: rewriter.replacements.get(tensor, tensor) for name, tensor in graph.outputs.items()}
    return Graph(graph.inputs, outputs, list(rewriter.positions)), rewriter.events


def _check_replacement(rule: Rule, match: Match, replacement: list[Node] | Tensor) -> None:
    """Raise RewriteError unless the replacement has the shapes and types that the rest of the graph relies on."""
    try:
        if isinstance(replacement, Tensor):
            check_fits(match.second.results[0], replacement.shape, replacement.dtype)
        else:
            for node in replacement:
                check_node(node)
    except ValueError as error:
        raise RewriteError(f"the rewrite {rule.name!r} of {match.layers} is faulty: {error}") from error


class _Rewriter:
    def __init__(self, graph: Graph, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._context = RewriteState(graph)
        self._node_count = 0
        self.positions: dict[Node, int] = {}
        self.replacements: dict[Tensor, Tensor] = {}
        self.events: list[Event] = []

    def add(self, node: Node) -> None:
        use_counts = self._context.use_counts
        operands = tuple(tensor and self.replacements.get(tensor, tensor) for tensor in node.operands)
        node = replace(node, operands=operands)
        while rule_and_match := self._find_rewrite(node):
            rule, match = rule_and_match
            replacement = rule.build(match)
            _check_replacement(rule, match, replacement)
            use_counts.subtract(tensor for old in {match.first, match.second} for tensor in old.present)
            self.positions.pop(match.first, None)
            if isinstance(replacement, Tensor):
                self.replacements[node.results[0]] = replacement
                use_counts[replacement] += use_counts[node.results[0]]
                return
            use_counts.update(tensor for new in replacement for tensor in new.present)
            *before, node = replacement
            for new in before:
                self._append_node(new)
        self._append_node(node)

    def _append_node(self, node: Node) -> None:
        self._node_count += 1
        self.positions[node] = self._node_count
        self._context.producers |= dict.fromkeys(node.results, node)

    def _find_rewrite(self, node: Node) -> tuple[Rule, Match] | None:
        """Return the first rule that applies at `node`, with its match. Refusals are recorded only if none does."""
        refusals = []
        for rule in self._rules:
            for match in filter(rule.matches, self._candidates(rule, node)):
                reason = rule.declines(match)
                if rule.first and self._context.use_counts[match.first.results[0]] > 1:
                    reason = f"the result of {match.first.layer} has another reader"
                if not reason:
                    self.events.append(Event(rule.name, match.layers))
                    return rule, match
                refusals.append(Event(rule.name, match.layers, reason))
        self.events += refusals
        return None

    def _candidates(self, rule: Rule, node: Node) -> Iterator[Match]:
        """Yield the rule's possible matches at `node`. The latest producer comes first, to keep the order of layers."""
        if type(node.op) not in rule.second:
            return
        if not rule.first:
            yield Match(node, node, self._context)
        producers = {self._context.producers[tensor] for tensor in node.present if tensor in self._context.producers}
        for producer in sorted(producers, key=self.positions.__getitem__, reverse=True):
            if type(producer.op) in rule.first:
                yield Match(producer, node, self._context)
