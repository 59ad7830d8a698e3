"""The tensors that losses judge. An output that ends in a softmax or sigmoid is judged by its logits."""

from collections.abc import Collection

from nnlib.graph import Graph, Node, ops, pruned
from nnlib.storage import Head
from nnlib.training import Training
from translator.model.core import Objective


def _find_final_activations(graph: Graph, names: Collection[str]) -> dict[str, Node]:
    last = {name: graph.makers[graph.outputs[name]] for name in names if graph.outputs[name] in graph.makers}
    return {name: node for name, node in last.items() if _reads_logits(node)}


def _reads_logits(node: Node) -> bool:
    """Whether it is a sigmoid, or a softmax over one axis of each sample."""
    if isinstance(node.op, ops.Softmax):
        return isinstance(node.op.axis, int) and not node.op.mixes_samples(*node.present)
    return isinstance(node.op, ops.Sigmoid)


def strip_final_activations(graph: Graph, names: Collection[str]) -> Graph:
    """Return the graph in which the outputs `names` lack their final activation."""
    logits = {name: node.present[0] for name, node in _find_final_activations(graph, names).items()}
    return pruned(graph.inputs, graph.outputs | logits, graph.nodes)


def build_objective(graph: Graph, training_graph: Graph, outputs: Collection[str], setup: Training) -> Objective:
    """Turn the graphs' outputs into heads. Both graphs give the model's `outputs`, then all else that losses read."""
    tested, trained = (_find_final_activations(g, outputs) for g in (graph, training_graph))
    final = {name: node.op for name, node in tested.items() if name in trained and trained[name].op == node.op}
    heads = {name: Head(tensor.shape) for name, tensor in training_graph.outputs.items()}
    heads |= {name: Head(heads[name].shape, op.name, getattr(op, "axis", -1)) for name, op in final.items()}
    graph, training_graph = (strip_final_activations(g, final) for g in (graph, training_graph))
    return Objective(graph, graph if training_graph.same_as(graph) else training_graph, heads, setup)
