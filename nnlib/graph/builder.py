"""Assembling a graph, with each node's results inferred as it is added."""

from nnlib.graph.core import Graph, Node, Op, Tensor
from nnlib.graph.names import shortened


class GraphBuilder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def add(self, layer: str, op: Op, *operands: Tensor | None) -> tuple[Tensor, ...]:
        """Append a node for the source layer `layer`, or raise ValueError. Its results are named as its steps."""
        present = [operand for operand in operands if operand]
        shapes = op.infer(*(operand.shape for operand in present))
        batched = any(operand.batched for operand in present)
        results = tuple(Tensor(f"{shortened(layer)}_{op.name}", shape, batched) for shape in shapes)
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
