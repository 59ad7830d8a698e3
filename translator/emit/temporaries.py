"""Which values need no name of their own, because only the next line reads them. One variable carries them all."""

from collections import Counter

from nnlib.graph import Graph, Tensor
from translator.emit.backward_plan import Walk


def readers(graph: Graph) -> Counter[Tensor]:
    return Counter([*graph.outputs.values(), *(tensor for node in graph.nodes for tensor in set(node.present))])


def passing_values(graph: Graph) -> list[Tensor]:
    counts = readers(graph)
    return [
        node.results[0]
        for node, following in zip(graph.nodes, graph.nodes[1:], strict=False)
        if len(node.results) == 1 and counts[node.results[0]] == 1 and node.results[0] in following.present
    ]


def passing_gradients(plan: Walk) -> list[Tensor]:
    counts = Counter(share.tensor for share in plan.shares)
    return [
        share.tensor
        for step, following in zip(plan.steps, plan.steps[1:], strict=False)
        for share in step.outgoing
        if share and counts[share.tensor] == 1 and following.incoming == [share.tensor]
    ]
