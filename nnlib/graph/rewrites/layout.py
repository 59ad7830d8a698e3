"""DML's layout pass: every spatial op gets its channels first, with as few transposes as the other ops allow.

It walks the graph once and holds each tensor with its axes in some order. A transpose is made only when an op needs
another order than those at hand, so transposes sink through every op that has a rule below, and cancel where they
meet. An op without a rule gets the source's order, which costs time and never changes a result.
"""

from dataclasses import replace

from nnlib.graph import ops
from nnlib.graph.builder import GraphBuilder
from nnlib.graph.core import Graph, Node, Op, Tensor
from nnlib.graph.ops.activations import Elementwise
from nnlib.graph.ops.arithmetic import Aligned, Broadcasting
from nnlib.graph.ops.normalization import AlongAxis
from nnlib.graph.ops.spatial import GlobalPool, Spatial

Order = tuple[int, ...]
"""For each axis of a tensor as it is held, which of the source's axes it is."""


def channels_first(graph: Graph) -> Graph:
    """All sizes but the first of each tensor must be known."""
    layout = _Layout(graph)
    for node in graph.nodes:
        layout.add(node)
    outputs = {name: layout.held(tensor, _as_is(tensor), name) for name, tensor in graph.outputs.items()}
    return layout.builder.finish(graph.inputs, outputs)


def _as_is(tensor: Tensor) -> Order:
    return tuple(range(tensor.rank))


def _channels_first(tensor: Tensor) -> Order:
    return (0, tensor.rank - 1, *range(1, tensor.rank - 1))


def _in_order(op: Op, order: Order) -> Op | None:
    """Return the op that does the same to tensors held in `order`, if there is one."""

    def moved(axis: int) -> int:
        return order.index(axis % len(order))

    match op:
        case ops.Dropout():
            return replace(op, shared_axes=tuple(map(moved, op.shared_axes)))
        case Elementwise() | Broadcasting() | ops.Noise() | ops.StopGradient():
            return op
        case ops.Reduce(keepdims=False):
            return None
        case ops.StridedSlice(axis=axis) | ops.Tile(axis=axis):
            return replace(op, axis=moved(axis))
        case AlongAxis(axis=tuple() as axes):
            return replace(op, axis=tuple(map(moved, axes)))
        case AlongAxis(axis=int() as axis) | ops.BatchNorm(axis=axis) | ops.Concat(axis=axis) | ops.Split(axis=axis):
            return replace(op, axis=moved(axis))
        case Aligned():
            return replace(op, axis=0)
    return None


class _Layout:
    def __init__(self, graph: Graph) -> None:
        self.builder = GraphBuilder()
        self._versions = {tensor: {_as_is(tensor): tensor} for tensor in [*graph.inputs.values(), *graph.params]}

    def held(self, tensor: Tensor, order: Order, layer: str) -> Tensor:
        versions = self._versions[tensor]
        if order not in versions:
            current, value = next(iter(versions.items()))
            versions[order] = self._transposed(value, tuple(map(current.index, order)), layer)
        return versions[order]

    def _unmoved(self, tensor: Tensor, layer: str) -> Tensor:
        return self.held(tensor, _as_is(tensor), layer)

    def add(self, node: Node) -> None:
        op, x, layer = node.op, node.present[0], node.layer
        orders = [next(iter(self._versions[tensor])) for tensor in node.present if tensor.batched]
        order = next((order for order in orders if order != tuple(sorted(order))), None)
        if isinstance(op, ops.Transpose) and op.axes[0] == 0:
            self._versions[node.results[0]] = {tuple(map(op.axes.index, o)): t for o, t in self._versions[x].items()}
        elif isinstance(op, ops.Conv | ops.ConvTranspose | Spatial | GlobalPool) and op.channels_last:
            order = _channels_first(x)
            operands = [self.held(x, order, layer), *(t and self._unmoved(t, layer) for t in node.operands[1:])]
            self._emit(node, replace(op, channels_last=False), operands, order)
        elif order is None or len(set(map(len, orders))) > 1 or not self._add_in(order, node):
            self._emit(node, op, [t and self._unmoved(t, layer) for t in node.operands], None)

    def _add_in(self, order: Order, node: Node) -> bool:
        """Add the node on tensors held in `order`, if a rule allows it."""
        op, layer, (x, *others) = _in_order(node.op, order), node.layer, node.present
        operands: list[Tensor | None]
        match node.op:
            case ops.Dense(axis=axis) if axis % x.rank == x.rank - 1 and order[1] == x.rank - 1 and x.rank <= 5:
                kernel, *bias = (self._unmoved(t, layer) for t in others)
                kernel = self._reshaped(kernel, kernel.shape + (1,) * (x.rank - 2), layer)
                op, operands = ops.Conv(), [self.held(x, order, layer), kernel, *bias]
            case ops.Prelu():
                slope = self._stretched(others[0], 1, order, layer)
                op, operands = node.op, [self.held(x, order, layer), self._reshaped(slope, slope.shape[1:], layer)]
            case Aligned(axis=axis):
                operands = [self.held(x, order, layer)]
                operands += [self._stretched(t, axis % x.rank, order, layer) for t in others]
            case Broadcasting() if node.results[0].rank == len(order):
                operands = [self._stretched(t, len(order) - t.rank, order, layer) for t in node.present]
            case Broadcasting():
                return False
            case _ if op:
                operands = [t and self.held(t, order if t.rank == x.rank else _as_is(t), layer) for t in node.operands]
        if op:
            self._emit(node, op, operands, order)
        return bool(op)

    def _emit(self, node: Node, op: Op, operands: list[Tensor | None], order: Order | None) -> None:
        for result, value in zip(node.results, self.builder.add(node.layer, op, *operands), strict=True):
            value.name = result.name
            self._versions[result] = {order if order and len(order) == result.rank else _as_is(result): value}

    def _stretched(self, operand: Tensor, axis: int, order: Order, layer: str) -> Tensor:
        """Return an operand whose axes meet those of a larger tensor from `axis` on, with all of that one's axes."""
        if operand.rank == len(order):
            return self.held(operand, order, layer)
        shape = (1,) * axis + operand.shape + (1,) * (len(order) - axis - operand.rank)
        return self._transposed(self._reshaped(self._unmoved(operand, layer), shape, layer), order, layer)

    def _transposed(self, value: Tensor, axes: Order, layer: str) -> Tensor:
        long_axes = [axis for axis in axes if value.shape[axis] != 1]
        if long_axes == sorted(long_axes):
            return self._reshaped(value, tuple(value.shape[axis] for axis in axes), layer)
        (result,) = self.builder.add(layer, ops.Transpose(axes), value)
        result.name = f"{value.name}_transposed"
        return result

    def _reshaped(self, value: Tensor, shape: tuple[int | None, ...], layer: str) -> Tensor:
        start = int(value.shape[:1] == shape[:1])
        (result,) = self.builder.add(layer, ops.Reshape(tuple(size or -1 for size in shape[start:]), start), value)
        result.name = value.name
        return result
