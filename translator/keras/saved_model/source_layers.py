"""Describes traced layers for the summary, the report and verifying, which go by the source's layers."""

import itertools
from collections.abc import Collection, Iterable
from dataclasses import replace

from nnlib.graph import Family, Node, Param, Tensor
from translator.model.core import Model, SourceLayer


def _params_of(nodes: Iterable[Node]) -> tuple[Param, ...]:
    return tuple(dict.fromkeys(x for node in nodes for x in node.present if isinstance(x, Param)))


def _count_variables(variables: Collection[Tensor], params: tuple[Param, ...]) -> dict[Param, int]:
    return {param: param.value.size if param in variables else 0 for param in params}


def complete_traced_layers(model: Model, traced: Collection[object], variables: Collection[Tensor]) -> None:
    """Give the layers whose origins are `traced` their parameters, and list the layers in them as a nested model's."""
    needed = set(model.graph.nodes)
    completed: dict[SourceLayer, SourceLayer] = {}
    for layer in model.layers:
        completed[layer] = replace(layer, reads=tuple(completed[each] for each in layer.reads))
        if layer.origin not in traced:
            continue
        nodes = tuple(node for node in layer.nodes if node in needed)
        params = _params_of(nodes)
        recounted = _count_variables(variables, params)
        completed[layer] = replace(completed[layer], nodes=nodes, params=params, recounted=recounted)
        inner = [name for name in dict.fromkeys(node.layer for node in nodes) if name != layer.name]
        for members in model.submodels.values():
            if layer.name in members:
                members += inner
        if inner:
            model.submodels.setdefault(layer.name, [layer.name, *inner])
    model.layers = list(completed.values())


def split_into_layers(model: Model, variables: Collection[Tensor]) -> None:
    """Replace the one layer of a model that is traced as a whole by a layer for each run of nodes in one scope."""
    graph = model.graph
    *layers, whole = model.layers
    makers = {layer.results[0]: layer for layer in layers}
    runs = [tuple(nodes) for _, nodes in itertools.groupby(graph.nodes, lambda node: (node.layer, node.scopes))]
    run_of = {y: nodes for nodes in runs for node in nodes for y in node.results}
    handed_on = {x for nodes in runs for node in nodes for x in node.present if run_of.get(x) is not nodes}
    handed_on |= set(graph.outputs.values())
    submodels: dict[str, dict[str, None]] = {}
    for nodes in runs:
        name = nodes[0].layer
        results = tuple(y for node in nodes for y in node.results if y in handed_on)
        reads = tuple(dict.fromkeys(makers[x] for node in nodes for x in node.present if x in makers))
        params = _params_of(nodes)
        kind = min((node.op for node in nodes), key=lambda op: list(Family).index(op.family)).name
        layers.append(
            SourceLayer(name, kind, whole.origin, results, reads, nodes, params, _count_variables(variables, params))
        )
        makers |= dict.fromkeys(results, layers[-1])
        for scope in nodes[0].scopes[1:-1]:
            submodels.setdefault(scope.name, {})[name] = None
    model.layers = layers
    model.submodels = {name: list(members) for name, members in submodels.items()}
