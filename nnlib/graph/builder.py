"""Assembling a graph, with each node's shapes checked as it is added."""

import math
import re
from collections import Counter

import numpy as np

from nnlib.common.arrays import Array
from nnlib.graph.core import Graph, Node, Op, Param, Tensor, shortened
from nnlib.graph.ops import Split
from nnlib.storage.manifest import Shape, show_shape
from translator.common import limits
from translator.common.errors import TranslationError


class UniqueNames:
    """Gives a name back as it is the first time, and with a rising suffix after that."""

    def __init__(self, *reserved: str) -> None:
        self._taken = set(reserved)
        self._suffixes: Counter[str] = Counter()

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._suffixes[wanted] += 1
            name = f"{wanted}_{self._suffixes[wanted] + 1}"
        self._taken.add(name)
        return name


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._param_names = UniqueNames()
        self._cuts = 0

    def param(self, layer: str, role: str, value: Array, learned: bool = True) -> Param:
        name = self._param_names.take(f"{layer}/{role}")
        if re.search("[\ud800-\udfff]", name):
            raise TranslationError(f"the weight's name {name!r} is not valid Unicode. Rename the layer in the source")
        return Param(name, value.shape, value=np.require(value, "float32", "C"), learned=learned)

    def add(self, layer: str, op: Op, *operands: Tensor | None) -> tuple[Tensor, ...]:
        """Append a node for the source layer `layer`. Its results are named as steps of that layer."""
        present = [operand for operand in operands if operand]
        try:
            shapes = self._infer(op, [operand.shape for operand in present])
        except ValueError as error:
            raise TranslationError(f"{error}. Check the layer's settings and the input shape") from error
        batched = any(operand.batched for operand in present)
        results = tuple(Tensor(f"{shortened(layer)}_{op.name}", shape, batched) for shape in shapes)
        self.nodes.append(Node(op, operands, results, layer))
        return results

    def _infer(self, op: Op, given: list[Shape]) -> list[Shape]:
        for shape in given:
            _check_size("its input", shape)
        if isinstance(op, Split):  # the one op whose number of results a file can choose
            self._cuts += op.parts - 1
            if self._cuts > limits.LAYERS:
                raise ValueError(
                    f"it splits its input into {op.parts:,} parts, but a model may make {limits.LAYERS:,} cuts in all"
                )
        shapes = op.infer(*given)
        for shape in shapes:
            _check_size("its result", shape)
        return shapes

    def finish(self, inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> Graph:
        try:
            for name, tensor in inputs.items():
                _check_size(f"the input {name!r}", tensor.shape)
        except ValueError as error:
            raise TranslationError(f"{error}. Check its shape") from error
        return pruned(inputs, outputs, self.nodes)


def _check_size(subject: str, shape: Shape) -> None:
    """A free size, such as the batch, counts as 1."""
    if len(shape) > limits.AXES:
        raise ValueError(f"{subject} has {len(shape):,} axes, but the limit is {limits.AXES}")
    if math.prod(filter(None, shape)) > limits.TENSOR_VALUES:
        raise ValueError(f"{subject} is {show_shape(shape)}, but the limit is {limits.TENSOR_VALUES:,} values a sample")


def pruned(inputs: dict[str, Tensor], outputs: dict[str, Tensor], nodes: list[Node]) -> Graph:
    """Return the graph of the nodes that `outputs` need."""
    needed, kept = set(outputs.values()), []
    for node in reversed(nodes):
        if needed.intersection(node.results):
            needed.update(node.present)
            kept.append(node)
    return Graph(inputs, outputs, kept[::-1])
