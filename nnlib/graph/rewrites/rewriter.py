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
        self.makers: dict[Tensor, Node] = {}
        self.weight_names = UniqueNames(*(param.name for param in graph.params))
        self.readers = Counter([*graph.outputs.values(), *(tensor for node in graph.nodes for tensor in node.present)])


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
        """Their names, without the middle of a very long run."""
        names = list(dict.fromkeys([*self.first.layer.split(" + "), *self.second.layer.split(" + ")]))
        return " + ".join(names if len(names) <= 8 else [*names[:4], "...", *names[-3:]])

    def merged(self, op: Op, *operands: Tensor | None) -> Node:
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
    outputs = {name: rewriter.equal.get(tensor, tensor) for name, tensor in graph.outputs.items()}
    return Graph(graph.inputs, outputs, list(rewriter.places)), rewriter.events


def _check_built(rule: Rule, match: Match, built: list[Node] | Tensor) -> None:
    """Raise RewriteError unless the replacement has the shapes and types that the rest of the graph relies on."""
    try:
        if isinstance(built, Tensor):
            check_fits(match.second.results[0], built.shape, built.dtype)
        else:
            for node in built:
                check_node(node)
    except ValueError as error:
        raise RewriteError(f"the rewrite {rule.name!r} of {match.layers} is faulty: {error}") from error


class _Rewriter:
    def __init__(self, graph: Graph, rules: Sequence[Rule]) -> None:
        self._rules, self._context, self._added = rules, RewriteState(graph), 0
        self.places: dict[Node, int] = {}
        self.equal: dict[Tensor, Tensor] = {}
        self.events: list[Event] = []

    def add(self, node: Node) -> None:
        readers = self._context.readers
        node = replace(node, operands=tuple(tensor and self.equal.get(tensor, tensor) for tensor in node.operands))
        while found := self._applicable(node):
            rule, match = found
            built = rule.build(match)
            _check_built(rule, match, built)
            readers.subtract(tensor for old in {match.first, match.second} for tensor in old.present)
            self.places.pop(match.first, None)
            if isinstance(built, Tensor):
                self.equal[node.results[0]] = built
                readers[built] += readers[node.results[0]]
                return
            readers.update(tensor for new in built for tensor in new.present)
            *before, node = built
            for new in before:
                self._keep(new)
        self._keep(node)

    def _keep(self, node: Node) -> None:
        self.places[node] = self._added = self._added + 1
        self._context.makers |= dict.fromkeys(node.results, node)

    def _applicable(self, node: Node) -> tuple[Rule, Match] | None:
        """Refusals count only if no rule applies: another may do the same work."""
        refusals = []
        for rule in self._rules:
            for match in filter(rule.matches, self._candidates(rule, node)):
                reason = rule.declines(match)
                if rule.first and self._context.readers[match.first.results[0]] > 1:
                    reason = f"the result of {match.first.layer} has another reader"
                if not reason:
                    self.events.append(Event(rule.name, match.layers))
                    return rule, match
                refusals.append(Event(rule.name, match.layers, reason))
        self.events += refusals
        return None

    def _candidates(self, rule: Rule, node: Node) -> Iterator[Match]:
        """The latest maker comes first, which keeps the source's order of layers."""
        if type(node.op) not in rule.second:
            return
        if not rule.first:
            yield Match(node, node, self._context)
        makers = {self._context.makers[tensor] for tensor in node.present if tensor in self._context.makers}
        for maker in sorted(makers, key=self.places.__getitem__, reverse=True):
            if type(maker.op) in rule.first:
                yield Match(maker, node, self._context)
