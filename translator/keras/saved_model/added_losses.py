"""Carries the terms that traced layers pass to `add_loss` into what training runs."""

from dataclasses import replace

from nnlib.graph import Graph, Node, Tensor, UniqueNames, pruned
from nnlib.storage import Head
from nnlib.training import Loss
from translator.keras.lowering.table import Call
from translator.model.core import Objective


class AddedLosses:
    def __init__(self) -> None:
        self._terms: list[tuple[str, Tensor]] = []
        self._heads: dict[str, Tensor] = {}
        self._nodes: list[Node] = []

    def add(self, call: Call, terms: list[Tensor]) -> None:
        self._terms += [(f"{call.name}_added_loss", term) for term in terms]
        self._nodes = call.builder.nodes

    def attach(self, graph: Graph) -> Graph:
        """Return the model's graph with the terms as further outputs."""
        names = UniqueNames(*graph.outputs, *(node.layer for node in graph.nodes))
        self._heads = {names.take(name): term for name, term in self._terms}
        return pruned(graph.inputs, graph.outputs | self._heads, self._nodes) if self._heads else graph

    def detach(self, graph: Graph) -> Graph:
        """Return the graph without the terms again, and keep their nodes."""
        self._nodes = graph.nodes
        return pruned(
            graph.inputs, {name: y for name, y in graph.outputs.items() if name not in self._heads}, graph.nodes
        )

    def extend(self, objective: Objective) -> Objective:
        if not self._heads:
            return objective
        known = objective.graph
        graph = pruned(known.inputs, known.outputs | self._heads, list(dict.fromkeys([*self._nodes, *known.nodes])))
        heads = objective.heads | {name: Head(term.shape) for name, term in self._heads.items()}
        losses = [*objective.setup.losses, *(Loss("penalty", of=name, linear=1) for name in self._heads)]
        return Objective(graph, graph, heads, replace(objective.setup, losses=losses))
