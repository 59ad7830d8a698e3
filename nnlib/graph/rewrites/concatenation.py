"""Concatenations that each extend the one before, as in DenseNet, share one buffer. Each part is then copied once."""

from dataclasses import replace

from nnlib.common.dtypes import DType
from nnlib.graph import ops
from nnlib.graph.core import Graph, Node
from nnlib.graph.rewrites.rewriter import Event
from nnlib.graph.shape_rules import replaced
from nnlib.graph.tensors import Tensor

_NAME = "concatenate in place"


def _find_axis(node: Node) -> int | None:
    """Return the axis of a concatenation of floats, if their sizes along it are known."""
    if not isinstance(node.op, ops.Concat) or any(x.dtype is not DType.FLOAT for x in node.present):
        return None
    axis = node.op.axis % node.results[0].rank
    return axis if axis and all(x.shape[axis] for x in node.present) else None


def _find_runs(graph: Graph) -> list[list[Node]]:
    runs: list[list[Node]] = []
    open_runs: dict[tuple[Tensor, int], list[Node]] = {}
    for node in graph.nodes:
        if (axis := _find_axis(node)) is None:
            continue
        earlier = next((x for x in node.present if (x, axis) in open_runs), None)
        run = open_runs.pop((earlier, axis)) if earlier else []
        if not run:
            runs.append(run)
        run.append(node)
        open_runs[node.results[0], axis] = run
    return [run for run in runs if len(run) > 1]


def _rewrite_run(run: list[Node]) -> dict[Node, Node]:
    axis = _find_axis(run[0])
    last = run[-1].results[0]
    assert axis is not None
    capacity = last.shape[axis] or 0
    buffers = [Tensor(last.name, replaced(node.results[0].shape, axis, capacity), last.batched) for node in run]
    rewritten = {}
    start = 0
    for position, node in reversed(list(enumerate(run))):
        sizes = tuple(x.shape[axis] or 0 for x in node.present)
        placed = node.present.index(run[position - 1].results[0]) if position else None
        op = ops.ConcatInPlace(axis, sizes, start, capacity, placed)
        operands = (*node.present, buffers[position - 1]) if position else node.operands
        rewritten[node] = replace(node, op=op, operands=operands, results=(*node.results, buffers[position]))
        start += sum(sizes[:placed])
    return rewritten


def share_buffers(graph: Graph) -> tuple[Graph, list[Event]]:
    runs = _find_runs(graph)
    rewritten = {old: new for run in runs for old, new in _rewrite_run(run).items()}
    events = [Event(_NAME, f"{run[0].layer} + ... + {run[-1].layer}") for run in runs]
    return Graph(graph.inputs, graph.outputs, [rewritten.get(node, node) for node in graph.nodes]), events
