"""Joining a network's graphs for prediction and for training, so that a script states it once."""

from dataclasses import replace

from nnlib.graph import Graph, Node, Tensor, ops
from translator.model.core import Model


def merge_phases(model: Model) -> Model:
    """Return the model with one graph for both, where they differ only in dropouts and in batch norms' modes."""
    if merged := _merge(model.graph, model.training_graph):
        model = replace(model, graph=merged, training_graph=merged)
    if model.objective and (merged := _merge(model.objective.graph, model.objective.training_graph)):
        model = replace(model, objective=replace(model.objective, graph=merged, training_graph=merged))
    return model


def _merge(tested: Graph, trained: Graph) -> Graph | None:
    """Return `trained` in the tensors of `tested`, if it can follow the run's mode and then predicts as that does."""
    if tested is trained or list(tested.inputs) != list(trained.inputs):
        return None
    in_inference = {node.present[1] for node in tested.nodes if _is_norm(node, False) or _is_norm(node, None)}
    nodes = [
        replace(node, op=replace(node.op, training=None))  # type: ignore[call-arg]
        if _is_norm(node, True) and node.present[1] in in_inference
        else node
        for node in trained.nodes
    ]
    ours, theirs = as_predicting(replace(trained, nodes=nodes)), as_predicting(tested)
    if not ours.same_as(theirs):
        return None
    same: dict[Tensor, Tensor] = dict(zip(ours.inputs.values(), theirs.inputs.values(), strict=True))
    same |= zip(ours.makers, theirs.makers, strict=True)
    noisy = {node.layer: node.results[0] for node in tested.nodes if _is_noise(node)}
    same |= {node.results[0]: noisy.pop(node.layer) for node in nodes if _is_noise(node) and node.layer in noisy}
    nodes = [
        replace(
            node,
            operands=tuple(x and same.get(x, x) for x in node.operands),
            results=tuple(same.get(y, y) for y in node.results),
        )
        for node in nodes
    ]
    return Graph(tested.inputs, {name: same.get(y, y) for name, y in trained.outputs.items()}, nodes)


def _is_norm(node: Node, training: bool | None) -> bool:
    return isinstance(node.op, ops.BatchNorm) and node.op.training is training


def _is_noise(node: Node) -> bool:
    return isinstance(node.op, ops.Noise) and not node.op.training


def as_predicting(graph: Graph) -> Graph:
    """Return the graph without what only training uses."""
    skipped: dict[Tensor, Tensor] = {}
    nodes = []
    for node in graph.nodes:
        operands = tuple(x and skipped.get(x, x) for x in node.operands)
        op = node.op
        if _is_noise(node):
            skipped[node.results[0]] = skipped.get(node.present[0], node.present[0])
            continue
        if isinstance(op, ops.BatchNorm):
            op = ops.BatchNorm(op.axis, op.epsilon, training=bool(op.training))
        nodes.append(replace(node, op=op, operands=operands))
    return Graph(graph.inputs, {name: skipped.get(y, y) for name, y in graph.outputs.items()}, nodes)
