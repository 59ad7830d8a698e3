"""Reading from a script's graph what its manifest does not tell about the outputs. The graph is slow to import."""

from pathlib import Path

from nnlib.engines.python.script_loading import run_script
from nnlib.engines.python.traced_script import make_inputs
from nnlib.graph import Graph, Node, Tensor, ops
from nnlib.graph.tracing import UntraceableError, make_param, trace
from nnlib.net import Net, review_edits
from nnlib.storage.manifest import Manifest


def trace_forward(script: Path, net: Net, manifest: Manifest) -> Graph | None:
    """Return the graph of `forward` with the outputs' names, or None if it does not tell what `predict` gives."""
    review = review_edits(net)
    if review and review.is_predict_edited:
        return None
    forward = run_script(script).forward
    try:
        graph = trace(forward, make_inputs(manifest, False), lambda name: make_param(name, net.params[name])).graph
    except UntraceableError:
        return None
    names = manifest.expose_states().outputs
    if len(graph.outputs) != len(names):
        return None
    return Graph(graph.inputs, dict(zip(names, graph.outputs.values(), strict=True)), graph.nodes)


def find_origin(graph: Graph, tensor: Tensor) -> Node | None:
    """Return the node that computes a tensor's values, looking through those that only reshape or convert them."""
    node = graph.makers.get(tensor)
    while node and isinstance(node.op, ops.Flatten | ops.Reshape | ops.ToFloat | ops.ToInteger | ops.Transpose):
        node = graph.makers.get(node.present[0])
    return node


def count_argmax_classes(graph: Graph) -> dict[str, int]:
    """Return, for each output that holds the numbers of the best classes, how many classes there are."""
    counts = {}
    for name, y in graph.outputs.items():
        node = find_origin(graph, y)
        if node and isinstance(node.op, ops.TopK) and node.op.k == 1:
            counts[name] = node.present[0].shape[node.op.axis]
    return {name: count for name, count in counts.items() if count}


def ends_in_activation(graph: Graph, output: Tensor) -> bool:
    """Whether a softmax or sigmoid lies between the last dense or convolutional layers and the output."""
    tail = {output}
    for node in reversed(graph.nodes):
        if tail.isdisjoint(node.results) or isinstance(node.op, ops.Conv | ops.Dense):
            continue
        if isinstance(node.op, ops.HardSigmoid | ops.Sigmoid | ops.Softmax):
            return True
        tail.update(node.present)
    return False
