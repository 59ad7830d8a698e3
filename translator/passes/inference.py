"""The graph that `predict` runs."""

from dataclasses import replace

from translator.graph import ops
from translator.graph.core import Graph, ModalOp, Tensor


def for_inference(graph: Graph) -> Graph:
    """Drop the nodes that are the identity in inference, and fix the mode of the others."""
    source: dict[Tensor, Tensor] = {}
    nodes = []
    for node in graph.nodes:
        op, operands = node.op, tuple(tensor and source.get(tensor, tensor) for tensor in node.operands)
        if isinstance(op, ModalOp):
            op = replace(op, training=bool(op.training))
        if isinstance(op, ops.StopGradient) or (isinstance(op, ops.Noise) and not op.training):
            source[node.results[0]] = source.get(node.present[0], node.present[0])
        else:
            nodes.append(replace(node, op=op, operands=operands))
    return Graph(graph.inputs, {name: source.get(tensor, tensor) for name, tensor in graph.outputs.items()}, nodes)
