"""DML's layout pass: every spatial op gets its channels first, with as few transposes as the other ops allow.

It walks the graph once and holds each tensor with its axes in some order. A transpose is made only when an op needs
another order than those at hand, so transposes sink through every op that declares how it runs in another order, and
cancel where they meet. Any other op gets the source's order, which costs time and never changes a result.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nnlib.common.shapes import Shape
from nnlib.graph import ops
from nnlib.graph.builder import GraphBuilder, check_fits
from nnlib.graph.core import Graph, Node
from nnlib.graph.op import Layout, Op, Order
from nnlib.graph.rewrites.rewriter import RewriteError
from nnlib.graph.tensors import Tensor

_Permuted = tuple[Op, Sequence[Tensor | None]]
"""An op and its operands, for tensors that are held in another order."""


def channels_first(graph: Graph) -> Graph:
    """Return the graph with its channels first. Free sizes after the first can make it raise RewriteError."""
    layout = _LayoutPass(graph)
    for node in graph.nodes:
        with layout.builder.within(*node.scopes):
            layout.add(node)
    outputs = {name: layout.in_source_order(tensor, name) for name, tensor in graph.outputs.items()}
    return layout.builder.finish(graph.inputs, outputs)


def _source_order(tensor: Tensor) -> Order:
    return tuple(range(tensor.rank))


class _LayoutPass:
    def __init__(self, graph: Graph) -> None:
        self.builder = GraphBuilder()
        self._versions = {x: {_source_order(x): x} for x in [*graph.inputs.values(), *graph.params]}

    def in_order(self, tensor: Tensor, order: Order, layer: str) -> Tensor:
        """Return the version of a tensor of the old graph that is held in `order`, transposing it if need be."""
        versions = self._versions[tensor]
        if order not in versions:
            current, value = next(iter(versions.items()))
            versions[order] = self._transpose(value, tuple(map(current.index, order)), layer)
        return versions[order]

    def in_source_order(self, tensor: Tensor, layer: str) -> Tensor:
        return self.in_order(tensor, _source_order(tensor), layer)

    def add(self, node: Node) -> None:
        op: Any = node.op
        x = node.present[0]
        layer = node.layer
        if isinstance(op, ops.Transpose) and op.axes[0] == 0:
            # No node is needed: the same arrays hold the result, in other orders.
            versions = self._versions[x].items()
            self._versions[node.results[0]] = {tuple(map(op.axes.index, order)): value for order, value in versions}
        elif op.layout is Layout.SPATIAL and op.channels_last:
            order = (0, x.rank - 1, *range(1, x.rank - 1))
            images = self.in_order(x, order, layer)
            others = [
                t and self.in_order(t, order if name in op.images else _source_order(t), layer)
                for name, t in op.named(node.operands)[1 : len(node.operands)]
            ]
            self._emit(node, replace(op, channels_last=False), [images, *others], order)
        else:
            held_order = self._available_order(node)
            permuted = self._permute(node, held_order) if held_order else None
            if permuted:
                self._emit(node, *permuted, held_order)
            else:
                self._emit(node, op, [t and self.in_source_order(t, layer) for t in node.operands], None)

    def _available_order(self, node: Node) -> Order | None:
        """Return the first order other than the source's in which an operand is held, if all have the same rank."""
        orders = [next(iter(self._versions[tensor])) for tensor in node.present if tensor.batched]
        if len(set(map(len, orders))) > 1:
            return None
        return next((order for order in orders if order != tuple(sorted(order))), None)

    def _permute(self, node: Node, order: Order) -> _Permuted | None:
        """Return the op and operands that compute the node in `order`, or None if its layout does not allow that."""
        op: Any = node.op
        layer = node.layer
        x, *others = node.present
        if op.layout is Layout.BROADCAST:
            if node.results[0].rank != len(order):
                return None
            return op, [self._expand(t, len(order) - t.rank, order, layer) for t in node.present]
        if op.layout is Layout.ALIGNED:
            first = self.in_order(x, order, layer)
            return replace(op, axis=0), [first, *(self._expand(t, op.axis % x.rank, order, layer) for t in others)]
        if op.layout is Layout.PER_SAMPLE:
            expanded = self._expand(others[0], 1, order, layer)
            return op, [self.in_order(x, order, layer), self._reshape(expanded, expanded.shape[1:], layer)]
        if op.layout is Layout.CHANNEL_PRODUCT:
            return self._as_convolution(node, op.axis, order)
        if permuted := op.permuted(order):
            return permuted, [
                t and self.in_order(t, order if t.rank == x.rank else _source_order(t), layer) for t in node.operands
            ]
        return None

    def _as_convolution(self, node: Node, axis: int, order: Order) -> _Permuted | None:
        """Return a dense layer on the channels as a convolution with a window of one cell."""
        x, *weights = node.present
        if not (axis % x.rank == order[1] == x.rank - 1 and x.rank <= 5):
            return None
        kernel, *bias = (self.in_source_order(t, node.layer) for t in weights)
        kernel = self._reshape(kernel, kernel.shape + (1,) * (x.rank - 2), node.layer)
        return ops.Conv(), [self.in_order(x, order, node.layer), kernel, *bias]

    def _emit(self, node: Node, op: Op, operands: Sequence[Tensor | None], order: Order | None) -> None:
        try:
            for result, value in zip(node.results, self.builder.add(node.layer, op, *operands), strict=True):
                held_order = order if order and len(order) == result.rank else _source_order(result)
                check_fits(value, tuple(result.shape[axis] for axis in held_order), result.dtype)
                value.name = result.name
                self._versions[result] = {held_order: value}
        except ValueError as error:
            raise RewriteError(f"the change of layout of {node.layer} is faulty: {error}") from error

    def _expand(self, operand: Tensor, axis: int, order: Order, layer: str) -> Tensor:
        """Return an operand whose axes meet those of a larger tensor from `axis` on, with all of that one's axes."""
        if operand.rank == len(order):
            return self.in_order(operand, order, layer)
        shape = (1,) * axis + operand.shape + (1,) * (len(order) - axis - operand.rank)
        return self._transpose(self._reshape(self.in_source_order(operand, layer), shape, layer), order, layer)

    def _transpose(self, value: Tensor, axes: Order, layer: str) -> Tensor:
        long_axes = [axis for axis in axes if value.shape[axis] != 1]
        if long_axes == sorted(long_axes) and None not in value.shape[1:]:
            return self._reshape(value, tuple(value.shape[axis] for axis in axes), layer)
        (result,) = self.builder.add(layer, ops.Transpose(axes), value)
        result.name = f"{value.name}_transposed"
        return result

    def _reshape(self, value: Tensor, shape: Shape, layer: str) -> Tensor:
        start = 1 if value.shape[:1] == shape[:1] else 0
        (result,) = self.builder.add(layer, ops.Reshape(tuple(size or -1 for size in shape[start:]), start), value)
        result.name = value.name
        return result
