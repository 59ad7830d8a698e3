"""Parting the folding of weights, which predict.dml does once, from the layers, which it runs on every batch."""

from dataclasses import dataclass, replace
from typing import cast

from nnlib.graph import Graph, Node, Param, Scope, Tensor, ops
from translator.emit.dml.ops import lower_graph

_BIAS_ROLES = ("bias", "shift", "beta", "moving_mean", "factor")
"""The operands whose entry a folded bias may take, with the most fitting first."""


@dataclass(frozen=True)
class Folding:
    steps: Graph
    """Lowered. The steps for each kernel have a scope."""
    entries: dict[Tensor, Param]
    """For each folded kernel and bias, the parameter whose entry in the list it takes. Nothing else reads that."""


def split_off_folding(graph: Graph) -> tuple[Folding, Graph]:
    """Return the folding, and the other nodes, which read its results as parameters."""
    chains: dict[Tensor, list[Node]] = {}  # by their last kernel
    for node in graph.nodes:
        if isinstance(node.op, ops.Fold):
            chains[node.results[0]] = [*chains.pop(node.present[0], []), node]
    entries: dict[Tensor, Param] = {}
    folds = []
    for chain in chains.values():
        kernel, bias = chain[-1].results
        entries |= {kernel: cast(Param, chain[0].present[0]), bias: _find_bias_entry(chain)}
        scope = Scope(chain[-1].layer, "layer")
        folds += [replace(node, scopes=(scope,)) for node in chain]
    lowered = lower_graph(Graph({}, {str(i): result for i, result in enumerate(entries)}, folds))
    others = [
        replace(node, operands=tuple(x and entries.get(x, x) for x in node.operands))
        for node in graph.nodes
        if not isinstance(node.op, ops.Fold)
    ]
    lowered_entries = dict(zip(lowered.outputs.values(), entries.values(), strict=True))
    return Folding(replace(lowered, outputs={}), lowered_entries), replace(graph, nodes=others)


def _find_bias_entry(chain: list[Node]) -> Param:
    """Return the layer's bias. A script cannot add a name to a list, so if there is none, another vector serves."""
    stored = {role: x for node in chain for role, x in node.named_operands() if isinstance(x, Param)}
    return next(stored[role] for role in _BIAS_ROLES if role in stored)
