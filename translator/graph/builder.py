"""Assembling a graph, with each node's shapes checked as it is added."""

from collections import Counter

import numpy as np

from nnlib.arrays import Array
from translator.errors import TranslationError
from translator.graph.core import Graph, Node, Op, Param, Tensor


class UniqueNames:
    """Gives a name back as it is the first time, and with a rising suffix after that."""

    def __init__(self, *reserved: str) -> None:
        self._taken = set(reserved)
        self._suffixes: Counter[str] = Counter()

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._suffixes[wanted] += 1
            name = f"{wanted}_{self._suffixes[wanted] + 1}"
        self._taken.add(name)
        return name


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._param_names = UniqueNames()

    def param(self, layer: str, role: str, value: Array, learned: bool = True) -> Param:
        name = self._param_names.take(f"{layer}/{role}")
        return Param(name, value.shape, value=np.require(value, "float32", "C"), learned=learned)

    def add(self, layer: str, op: Op, *operands: Tensor | None) -> tuple[Tensor, ...]:
        """Append a node for the source layer `layer`. Its results are named as steps of that layer."""
        present = [operand for operand in operands if operand]
        try:
            shapes = op.infer(*(operand.shape for operand in present))
        except ValueError as error:
            raise TranslationError(f"{error}. Check the layer's settings and the input shape") from error
        batched = any(operand.batched for operand in present)
        results = tuple(Tensor(f"{layer}_{op.name}", shape, batched) for shape in shapes)
        self.nodes.append(Node(op, operands, results, layer))
        return results

    def finish(self, inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> Graph:
        return pruned(inputs, outputs, self.nodes)


def pruned(inputs: dict[str, Tensor], outputs: dict[str, Tensor], nodes: list[Node]) -> Graph:
    """Return the graph of the nodes that `outputs` need."""
    needed, kept = set(outputs.values()), []
    for node in reversed(nodes):
        if needed.intersection(node.results):
            needed.update(node.present)
            kept.append(node)
    return Graph(inputs, outputs, kept[::-1])
