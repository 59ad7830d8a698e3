"""Saving the transpose before a Flatten, by giving the dense layer behind it its kernel's columns in another order.

    W flatten(transpose(x))  =  W[:, columns] flatten(x)

Concatenations, element-wise functions and batch normalisations may lie between the two.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnlib.common import Array
from nnlib.graph import Graph, Node, Param, Tensor, ops, pruned


class _Shuffled(NamedTuple):
    """A matrix that holds another's columns."""

    tensor: Tensor
    columns: Array
    """For each of its columns, which of the other's that is."""


def fold_transposes_into_kernels(graph: Graph) -> Graph:
    """Each node that can gets a twin on shuffled columns. Of the two, only those that an output needs remain."""
    shuffled: dict[Tensor, _Shuffled] = {}
    reordered: dict[tuple[Tensor, bytes], Param] = {}
    nodes = []
    for node in graph.nodes:
        twin_inputs = _shuffle_operands(node, graph, shuffled)
        if twin_inputs is None:
            nodes.append(node)
            continue
        operands, columns = twin_inputs
        for position, operand in enumerate(operands):
            if isinstance(operand, Param) and _follows_columns(node, position):
                key = operand, columns.tobytes()
                if key not in reordered:
                    reordered[key] = replace(operand, value=operand.value.take(columns, axis=-1))
                operands[position] = reordered[key]
        twin = replace(node, operands=tuple(operands))
        if isinstance(node.op, ops.Dense):
            nodes.append(twin)
        else:
            twin.results = (replace(node.results[0]),)
            shuffled[node.results[0]] = _Shuffled(twin.results[0], columns)
            nodes += [node, twin]
    return pruned(graph.inputs, graph.outputs, nodes)


def _follows_columns(node: Node, position: int) -> bool:
    if isinstance(node.op, ops.Dense):
        return position == 1
    return isinstance(node.op, ops.BatchNorm) and node.op.operands[position] not in ("x", "count")


def _shuffle_operands(
    node: Node, graph: Graph, shuffled: Mapping[Tensor, _Shuffled]
) -> tuple[list[Tensor | None], Array] | None:
    """Return the operands of the node's twin, and the order of the columns that it computes on."""
    op: Any = node.op
    x, *others = node.operands
    if x is None or node.results[0].rank != 2 or not node.results[0].shape[1]:
        return None
    if isinstance(op, ops.Flatten | ops.Reshape) and op.start == 1:
        return _skip_transpose(graph.makers.get(x))
    if isinstance(op, ops.Concat) and op.axis % 2 == 1 and any(each in shuffled for each in node.present):
        parts = [shuffled.get(each) or _Shuffled(each, np.arange(each.shape[1] or 0)) for each in node.present]
        starts = np.cumsum([0, *(len(part.columns) for part in parts)])
        columns = np.concatenate([start + part.columns for start, part in zip(starts, parts, strict=False)])
        return [part.tensor for part in parts], columns
    is_by_column = isinstance(op, ops.Dense | ops.BatchNorm) and op.axis % 2 == 1
    is_by_cell = isinstance(op, ops.Elementwise) and not others
    has_stored_weights = all(isinstance(each, Param) for each in node.present[1:])
    if x in shuffled and has_stored_weights and (is_by_column or is_by_cell):
        return [shuffled[x].tensor, *others], shuffled[x].columns
    return None


def _skip_transpose(node: Node | None) -> tuple[list[Tensor | None], Array] | None:
    if node is None or not isinstance(node.op, ops.Transpose) or node.op.axes[0] != 0:
        return None
    sizes: Any = (1, *node.results[0].shape[1:])
    if not all(sizes):
        return None
    return [node.present[0]], np.arange(np.prod(sizes)).reshape(sizes).transpose(np.argsort(node.op.axes)).ravel()
