"""Finding temporaries: values that only the next statement reads, and that can therefore share one variable."""

from collections import Counter

from nnlib.graph import Graph, Tensor
from translator.emit.backward_plan import BackwardPlan


def count_readers(graph: Graph) -> Counter[Tensor]:
    """Count the nodes that read each tensor. Being an output counts as one more."""
    return Counter([*graph.outputs.values(), *(tensor for node in graph.nodes for tensor in set(node.present))])


def find_temporaries(graph: Graph) -> list[Tensor]:
    counts = count_readers(graph)
    return [
        node.results[0]
        for node, following in zip(graph.nodes, graph.nodes[1:], strict=False)
        if len(node.results) == 1 and counts[node.results[0]] == 1 and node.results[0] in following.present
    ]


def find_temporary_gradients(plan: BackwardPlan) -> list[Tensor]:
    counts = Counter(term.tensor for term in plan.contributions)
    return [
        term.tensor
        for step, following in zip(plan.steps, plan.steps[1:], strict=False)
        for term in step.outgoing
        if term and counts[term.tensor] == 1 and following.incoming == [term.tensor]
    ]
