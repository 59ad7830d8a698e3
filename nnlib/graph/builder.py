"""Assembling a graph, with each node's results inferred as it is added."""

import contextlib
from collections.abc import Iterator, Sequence

from nnlib.common.dtypes import DType
from nnlib.common.shapes import Shape
from nnlib.graph import ops
from nnlib.graph.core import Graph, Node, Scope
from nnlib.graph.names import shortened
from nnlib.graph.op import Op
from nnlib.graph.shape_rules import unify
from nnlib.graph.tensors import Tensor


class GraphBuilder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.scopes: tuple[Scope, ...] = ()
        self._conversions: dict[tuple[Tensor, DType], Tensor] = {}

    @contextlib.contextmanager
    def within(self, *scopes: Scope) -> Iterator[None]:
        """Put the nodes that are added meanwhile into `scopes`."""
        outer = self.scopes
        self.scopes += scopes
        try:
            yield
        finally:
            self.scopes = outer

    def add(self, layer: str, op: Op, *operands: Tensor | None) -> tuple[Tensor, ...]:
        """Append a node for the source layer `layer`, or raise ValueError. Return the node's results.

        Operands are first converted to the type that the op computes in.
        """
        present = [operand for operand in operands if operand]
        shapes = op.infer(*(operand.shape for operand in present))
        dtype = operand_type(op, operands)
        converted = list(operands)
        for position, (operand_name, operand) in enumerate(op.named(operands)):
            if operand is not None and operand_name not in op.any_type:
                converted[position] = self._convert_once(dtype, operand, layer)
        name = f"{shortened(layer)}_{op.name}"
        batched = op.is_batched(*present)
        results = tuple(Tensor(name, shape, batched, op.result_type(dtype)) for shape in shapes)
        self.nodes.append(Node(op, tuple(converted), results, layer, scopes=self.scopes))
        return results

    def _convert_once(self, dtype: DType, x: Tensor, layer: str) -> Tensor:
        """Return `x` stored as `dtype` is. All its readers share one conversion node."""
        if x.dtype.storage == dtype.storage:
            return x
        if (x, dtype) not in self._conversions:
            self._conversions[x, dtype] = self.convert(layer, x, dtype)
        return self._conversions[x, dtype]

    def convert(self, layer: str, x: Tensor, dtype: DType) -> Tensor:
        """Return `x` as floats or as integers."""
        return self.add(layer, ops.ToInteger() if dtype is DType.INTEGER else ops.ToFloat(), x)[0]

    def finish(self, inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> Graph:
        return pruned(inputs, outputs, self.nodes)


def operand_type(op: Op, operands: Sequence[Tensor | None]) -> DType:
    """Return the type in which `op` computes on these operands."""
    named = [(name, operand.dtype) for name, operand in op.named(operands) if operand]
    given = {dtype for name, dtype in named if name not in op.any_type}
    if op.takes_text and given == {DType.STRING}:
        return DType.STRING
    if not op.on_host and any(dtype is DType.STRING for _, dtype in named):
        raise ValueError(f"its input is text, which {op.name} cannot take")
    return op.operand_type(given)


def check_node(node: Node) -> None:
    """Raise ValueError unless the node's results are what its op makes of its operands."""
    shapes = node.op.infer(*(operand.shape for operand in node.present))
    dtype = node.op.result_type(operand_type(node.op, node.operands))
    for result, shape in zip(node.results, shapes, strict=True):
        check_fits(result, shape, dtype)


def check_fits(tensor: Tensor, shape: Shape, dtype: DType) -> None:
    """Raise ValueError unless a value of this shape and type can stand for `tensor`."""
    unify(tensor.shape, shape)
    if tensor.dtype.storage != dtype.storage:
        raise ValueError(f"{tensor.name!r} is {tensor.dtype}, not {dtype}")


def pruned(inputs: dict[str, Tensor], outputs: dict[str, Tensor], nodes: list[Node]) -> Graph:
    """Return the graph of the nodes that `outputs` need."""
    needed = set(outputs.values())
    kept = []
    for node in reversed(nodes):
        if needed.intersection(node.results):
            needed.update(node.present)
            kept.append(node)
    return Graph(inputs, outputs, kept[::-1])
