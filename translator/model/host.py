"""Splits a model into the preprocessing that runs on the host, and the network behind it that DML runs."""

from dataclasses import replace

from nnlib.common import DType, Vocabulary
from nnlib.graph import Graph, Node, UniqueNames, ops, pruned
from nnlib.storage import Input
from translator.common.errors import TranslationError
from translator.model.core import Model

_KERAS_BATCH = 32


def _runs_on_host(node: Node) -> bool:
    return node.op.on_host or node.results[0].dtype is DType.STRING


def find_vocabularies(model: Model) -> list[Vocabulary]:
    attributes = (value for graph in model.graphs for node in graph.nodes for value in vars(node.op).values())
    return list(dict.fromkeys(value for value in attributes if isinstance(value, Vocabulary)))


def count_padded_together(graph: Graph) -> int | None:
    """Return the batch size of Keras's `predict`, if texts are padded to their longest and results can be joined."""
    pads = any(isinstance(node.op, ops.TokenIndices) and node.op.mixes_samples() for node in graph.nodes)
    can_join = all(y.batched and y.rank and None not in y.shape[1:] for y in graph.outputs.values())
    return _KERAS_BATCH if pads and can_join and not graph.states else None


def split_off_preprocessing(model: Model) -> tuple[Graph | None, Model]:
    """Return the graph that computes the network's inputs from the model's, if any is needed, and that network."""
    graph = model.graph
    host_nodes = [node for node in graph.nodes if _runs_on_host(node)]
    if not host_nodes and all(x.dtype is not DType.STRING for x in graph.inputs.values()):
        return None, model
    if texts := [name for name, y in graph.outputs.items() if y.dtype is DType.STRING]:
        raise TranslationError(f"the output {texts[0]!r} is text, which DML cannot give. Cut it off with --outputs")
    device_nodes = {
        each: pruned({}, each.outputs, [node for node in each.nodes if not _runs_on_host(node)]).nodes
        for each in model.graphs
    }
    read = {x for nodes in device_nodes.values() for node in nodes for x in node.present}
    read.update(y for each in device_nodes for y in each.outputs.values())
    computed = [y for node in host_nodes for y in node.results if y in read]
    names = UniqueNames(*(name for each in device_nodes for name in each.inputs))
    given = graph.hide_states().inputs
    inputs = {name: x for name, x in given.items() if x in read} | {names.take(y.name): y for y in computed}
    preprocessing = pruned(given, inputs, graph.nodes)
    if learned := [param.name for param in preprocessing.params if param.learned]:
        raise TranslationError(
            f"a preprocessing layer depends on {learned[0]!r}, but DML can only start behind all of those. Cut the "
            "network with --outputs"
        )
    cut = {
        each: Graph(inputs | {name: x for name, x in each.inputs.items() if name not in given}, each.outputs, nodes)
        for each, nodes in device_nodes.items()
    }
    objective = model.objective and replace(
        model.objective, graph=cut[model.objective.graph], training_graph=cut[model.objective.training_graph]
    )
    specs = {name: model.inputs.get(name) or Input(x.shape, dtype=x.dtype) for name, x in inputs.items()}
    for name, x in inputs.items():
        if None in x.shape[1:] and name not in model.inputs:
            raise TranslationError(
                f"DML needs fixed sizes, but {name!r} has a free one. Give a TextVectorization an "
                "output_sequence_length, or an input its --input-shape"
            )
    network = replace(
        model, graph=cut[graph], training_graph=cut[model.training_graph], objective=objective, inputs=specs
    )
    return preprocessing, replace(network, is_behind_preprocessing=True)
