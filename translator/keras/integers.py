"""The source's integers, which float32 holds exactly only up to 2^24.

Past that, digits are lost. It does no harm where the number only becomes a float, a mask or an index, which is then out
of range. Elsewhere a run must be refused: for an input by the manifest, and for a result by a check in the script.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nnlib.graph import ops
from nnlib.graph.core import Graph, Node, Param, Tensor
from nnlib.layers.conditions import MOST_EXACT
from translator.keras.bare.dtypes import TRUNCATE, integer_types_in, typed_operands
from translator.model.core import SourceLayer

_CASTING_TO_FLOAT = ("Average", "CenterCrop", "Normalization", "RandomCrop", "Rescaling", "Resizing")
_NARROW = {"int8", "uint8", "int16", "uint16"}
# A smaller shift cannot cancel more than half of a rounded number, so its relative error stays tiny.
_HARMLESS_SHIFT = MOST_EXACT // 2


@dataclass(frozen=True)
class Exactness:
    graph: Graph
    inputs: set[Tensor]
    """Those whose every digit counts."""
    warnings: list[str]


def keep_exact(graph: Graph, layers: Iterable[SourceLayer]) -> Exactness:
    """Put a check behind each node whose integers may outgrow float32, where their digits count."""
    casting = {node for layer in layers if layer.origin.kind in _CASTING_TO_FLOAT for node in layer.nodes}
    integers = {x for x, types in integer_types_in(graph, casting).items() if types - _NARROW}
    counting = integers & set(graph.outputs.values())
    nodes, warnings = [], []
    for node in reversed(graph.nodes):
        result_counts = not counting.isdisjoint(node.results)
        computes = not integers.isdisjoint(node.results) or isinstance(node.op, ops.Compare)
        if result_counts or (computes and _reads_digits(node)):
            counting |= integers.intersection(typed_operands(node))
        if computes and integers.intersection(node.present) and _offsets_by_large_constant(node):
            warnings.append(f"Layer {node.layer!r} computes with an integer past 2^24, whose last digits are lost")
        if result_counts and _may_grow(node, graph, integers):
            nodes.append(_check_behind(node))
        nodes.append(node)
    checked = Graph(graph.inputs, graph.outputs, nodes[::-1])
    return Exactness(checked, counting & set(graph.inputs.values()), warnings[::-1])


def _check_behind(node: Node) -> Node:
    """The check takes over the node's result, to which the other nodes and the layers refer."""
    (result,) = node.results
    node.results = (Tensor(f"{result.name}_unchecked", result.shape, result.batched),)
    return Node(ops.CheckExact(), node.results, (result,), node.layer)


def _reads_digits(node: Node) -> bool:
    """Whether an operand's rounding can be more than rounding in the result."""
    match node.op:
        case ops.Rescale(scale=scale, shift=shift):
            return abs(shift) > _HARMLESS_SHIFT * abs(scale)
        case ops.Compare(value=value):
            return MOST_EXACT <= abs(value) < np.inf
        case ops.Reduce(kind=kind):
            return kind == "sum"
        case ops.Rounded(way=way):  # of a quotient, in floor division
            return way == "down"
    return isinstance(node.op, ops.Add | ops.Dot | ops.Matmul | ops.Mod | ops.Subtract | ops.TopK)


def _may_grow(node: Node, graph: Graph, integers: set[Tensor]) -> bool:
    if node.op == TRUNCATE:
        maker = graph.makers.get(node.present[0])
        return node.present[0] not in integers and not (maker and isinstance(maker.op, ops.Compare))
    match node.op:
        case ops.TopK(axis=axis):
            return (node.present[0].shape[axis] or np.inf) > MOST_EXACT
        case ops.Reduce(kind=kind):
            return kind not in ("max", "min")
        case ops.Clip(low=low, high=high):
            return max(low, -high) > MOST_EXACT
        case ops.Divide():
            return False
    growing = ops.Add | ops.Dot | ops.Matmul | ops.Multiply | ops.Power | ops.Rescale | ops.Subtract
    return isinstance(node.op, growing) or _has_large_constant(node)


def _has_large_constant(node: Node) -> bool:
    return any(isinstance(x, Param) and np.abs(x.value).max(initial=0) > MOST_EXACT for x in node.present)


def _offsets_by_large_constant(node: Node) -> bool:
    """The result may then be small, and so pass its check."""
    match node.op:
        case ops.Rescale(shift=constant) | ops.Compare(value=constant):
            return MOST_EXACT < abs(constant) < np.inf and float(np.float32(constant)) != constant
    return isinstance(node.op, ops.Add | ops.Subtract) and _has_large_constant(node)
