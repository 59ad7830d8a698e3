"""The functions in which a script states its network: `forward`, and for some models further ones for training."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from nnlib.common import attribute_name
from nnlib.graph import Graph, Node, Tensor, ops
from nnlib.graph.tracing import PASSES, Key, ScriptTrace
from nnlib.storage import Head
from translator.common.naming import PYTHON_RESERVED, Namer
from translator.emit.blocks.finding import find_blocks
from translator.model.core import Model, Objective
from translator.model.heads import strip_final_activations

SCRIPT_NAMES = (
    *PYTHON_RESERVED, *PASSES, "backward", "train_backward", "loss_backward", "predict", "preprocess", "nn", "TRAINING",
    "VOCABULARIES", "p", "t", "g", "training", "rng", "frozen", "from_logits", "wanted",
    # A script does not use these, but a layer of such a name has always had another in `t`.
    "SimpleNamespace", "fit_forward", "fit_backward", "evaluate_forward", "update_statistics", "folded", "w",
)  # fmt: skip


@dataclass(frozen=True)
class Pass(ScriptTrace):
    base: str | None = None
    """The pass that it calls first, whose nodes are then the first of its own."""


def add_blocks(model: Model) -> Model:
    """Return the model with the calls of blocks as its nodes' scopes."""
    objective = model.objective
    logit_heads = list_logit_heads(objective.heads) if objective else []
    # A final activation stays outside, where `backward` can skip it.
    cores = {graph: strip_final_activations(graph, logit_heads) for graph in (model.graph, model.training_graph)}
    if objective:
        cores |= {graph: graph for graph in (objective.graph, objective.training_graph)}
    inputs = Namer(SCRIPT_NAMES)
    reserved = [*SCRIPT_NAMES, *(inputs.fresh(x.name) for x in model.graph.inputs.values())]
    scoped = {}
    for (graph, core), with_blocks in zip(cores.items(), find_blocks(list(cores.values()), reserved), strict=True):
        activations = [replace(node, scopes=()) for node in graph.nodes if node.results[0] not in core.makers]
        scoped[graph] = replace(graph, nodes=with_blocks.nodes + activations)
    if objective:
        objective = replace(objective, graph=scoped[objective.graph], training_graph=scoped[objective.training_graph])
    return replace(model, graph=scoped[model.graph], training_graph=scoped[model.training_graph], objective=objective)


def list_logit_heads(heads: Mapping[str, Head]) -> list[str]:
    return [name for name, head in heads.items() if head.activation]


def name_results(graph: Graph, known: Mapping[Key, str] | None = None) -> dict[Key, str]:
    """Return the names in `t` of the inputs, the results and the caches. Those that are `known` stay."""
    keys = dict(known or {})
    namer = Namer([*SCRIPT_NAMES, *map(attribute_name, keys.values())])

    def add_key(value: Key, wanted: str) -> None:
        if value not in keys:
            name = namer.fresh(wanted)
            # The source's own spelling lets a block derive it and its parameters' names from one argument.
            keys[value] = wanted if attribute_name(wanted) == name else name

    for tensor in [*graph.inputs.values(), *graph.makers]:
        add_key(tensor, tensor.name)
    for node in graph.nodes:
        if node.op.cache:
            add_key(node, f"{keys[node.results[0]]}_{node.op.cache}")
    return keys


def plan_passes(source: Model, model: Model) -> dict[str, Pass]:
    """Return the passes by their functions' names. `model` is `source` with its blocks."""
    passes = {"forward": _make_pass(source.graph, model.graph)}
    if model.training_graph is not model.graph:
        passes["train_forward"] = _make_pass(source.training_graph, model.training_graph)
    if objective := model.objective:
        _add_loss_pass(passes, "loss_forward", list(passes)[-1], objective.training_graph, objective)
        if objective.graph is not objective.training_graph or list(passes)[-1] == "train_forward":
            _add_loss_pass(passes, "test_loss_forward", "forward", objective.graph, objective)
    return passes


def _make_pass(source: Graph, graph: Graph) -> Pass:
    """Name the results in the source's order, on which blocks then have no bearing."""
    keys = name_results(source)
    return Pass(graph, {graph.makers[key.results[0]] if isinstance(key, Node) else key: keys[key] for key in keys}, {})


def _add_loss_pass(passes: dict[str, Pass], name: str, base_name: str, graph: Graph, objective: Objective) -> None:
    """Add the pass that gives the heads of `graph`, unless the one that the runtime would take instead does so."""
    base = passes[base_name]
    whole = _restore_activations(graph, objective.heads)
    extended = _extend(base.graph, whole)
    if extended is None:
        passes[name] = Pass(whole, name_results(whole), {})
    elif extended.outputs != base.graph.outputs or extended.inputs != base.graph.inputs or "loss_forward" in passes:
        # The copies of the base's nodes keep their caches' names.
        copies = dict(zip(base.graph.nodes, extended.nodes, strict=False))
        known = {copies[key] if isinstance(key, Node) else key: text for key, text in base.keys.items()}
        passes[name] = Pass(extended, name_results(extended, known), {}, base_name)


def _restore_activations(graph: Graph, heads: Mapping[str, Head]) -> Graph:
    nodes = list(graph.nodes)
    outputs = dict(graph.outputs)
    for name in list_logit_heads(heads):
        op = ops.Softmax(heads[name].axis) if heads[name].activation == "softmax" else ops.Sigmoid()
        outputs[name] = Tensor(name, outputs[name].shape)
        nodes.append(Node(op, (graph.outputs[name],), (outputs[name],), name))
    return Graph(graph.inputs, outputs, nodes)


def _extend(base: Graph, graph: Graph) -> Graph | None:
    """Return `graph` as the nodes of `base` and further ones, or None if it computes their outputs otherwise."""
    same: dict[Tensor, Tensor] = {graph.inputs[name]: x for name, x in base.inputs.items()}
    candidates = defaultdict(list)
    for node in base.nodes:
        candidates[node.op.name, node.operands].append(node)
    further = []
    for node in graph.nodes:
        operands = tuple(x and same.get(x, x) for x in node.operands)
        twins = [twin for twin in candidates[node.op.name, operands] if twin.op == node.op]
        if twins:
            twin = next((each for each in twins if each.layer == node.layer), twins[0])
            same |= zip(node.results, twin.results, strict=True)
            candidates[node.op.name, operands].remove(twin)  # two dropouts of one tensor are not the same
        else:
            further.append(replace(node, operands=operands))
    inputs = {name: same.get(x, x) for name, x in graph.inputs.items()}
    outputs = {name: same.get(y, y) for name, y in graph.outputs.items()}
    if any(outputs[name] is not y for name, y in base.outputs.items()):
        return None
    return Graph(inputs, outputs, [*map(replace, base.nodes), *_keep_whole_calls(further, graph.nodes)])


def _keep_whole_calls(part: list[Node], nodes: Iterable[Node]) -> list[Node]:
    """Return the nodes of `part`, outside of any call that has others of `nodes` too."""
    results = {node.results for node in part}
    shared = {scope for node in nodes if node.results not in results for scope in node.scopes}
    return [replace(node, scopes=tuple(scope for scope in node.scopes if scope not in shared)) for node in part]
