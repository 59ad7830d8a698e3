"""Nodes and graphs."""

import functools
from dataclasses import dataclass, field

from nnlib.common.dtypes import DType
from nnlib.graph.op import Op
from nnlib.graph.tensors import Param, StateInput, Tensor


@dataclass(frozen=True, eq=False)
class Scope:
    """One call of a nested model or of a layer in the source. A shared one has a scope for each of its calls."""

    name: str
    kind: str
    """The source's name for its class."""
    title: str = ""
    """For a nested model or a custom layer, which the scripts make a function: what its author calls it."""


@dataclass(eq=False)
class Node:
    op: Op
    operands: tuple[Tensor | None, ...]
    results: tuple[Tensor, ...]
    layer: str
    """The name of its source layer, or those of the layers that were fused into it."""
    scopes: tuple[Scope, ...] = field(default=(), kw_only=True)
    """The nested models that it came from, outermost first, and then its layer."""

    @property
    def present(self) -> list[Tensor]:
        """The operands that are not left out."""
        return [operand for operand in self.operands if operand]

    @property
    def differentiable(self) -> list[Tensor | None]:
        """The operands that the backward pass gives a gradient for, with None for one that is absent."""
        return [operand for name, operand in self.named_operands() if name not in self.op.fixed]

    @property
    def passes_gradients(self) -> bool:
        """Whether gradients flow through it. Of the ops on integers, only those that copy them do, as for pixels."""
        dtype = self.results[0].dtype
        return self.op.moves if dtype is DType.INTEGER else dtype is not DType.STRING

    def named_operands(self) -> list[tuple[str, Tensor | None]]:
        return self.op.named(self.operands)

    def backward_operands(self) -> list[tuple[str, "Tensor | Node | None"]]:
        """Return what the backward function takes after `dout`. The node itself stands for its cache."""
        available: list[tuple[str | None, Tensor | Node | None]]
        available = [*self.named_operands(), ("y", self.results[0]), (self.op.cache, self)]
        return [(need, x) for need in self.op.needs for name, x in available if name == need]


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in running order, all of which some output needs."""

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    nodes: list[Node]

    @functools.cached_property
    def params(self) -> list[Param]:
        return list(dict.fromkeys(t for node in self.nodes for t in node.operands if isinstance(t, Param)))

    @functools.cached_property
    def states(self) -> dict[str, StateInput]:
        """The inputs that are carried from call to call."""
        return {name: x for name, x in self.inputs.items() if isinstance(x, StateInput)}

    def hide_states(self) -> "Graph":
        """Return a view with only the inputs and outputs that the source has. It keeps all nodes, and cannot be run."""
        if not self.states:
            return self
        carried = {state.output for state in self.states.values()}
        inputs = {name: x for name, x in self.inputs.items() if name not in self.states}
        return Graph(inputs, {name: y for name, y in self.outputs.items() if name not in carried}, self.nodes)

    @functools.cached_property
    def makers(self) -> dict[Tensor, Node]:
        """The node that produces each tensor."""
        return {result: node for node in self.nodes for result in node.results}

    @functools.cached_property
    def independent_samples(self) -> bool:
        """Whether each sample's outputs depend on that sample alone, so that a batch may be split."""
        batched = [node for node in self.nodes if node.results[0].batched]
        rows = self.rows_per_sample
        mixed = any(node.op.mixes_samples(*node.present) for node in batched)
        return not mixed and all(tensor.batched and rows.get(tensor, 1) == 1 for tensor in self.outputs.values())

    @functools.cached_property
    def rows_per_sample(self) -> dict[Tensor, int]:
        """For each node's result: 1, unless the steps of a sequence are folded into its first axis."""
        rows: dict[Tensor, int] = {}
        for node in self.nodes:
            operand_rows = max((rows.get(tensor, 1) for tensor in node.present), default=1)
            is_batched = node.results[0].batched
            result_rows = node.op.rows_per_sample(operand_rows, *node.present) if is_batched else 1
            rows |= dict.fromkeys(node.results, result_rows)
        return rows

    @functools.cached_property
    def labels(self) -> set[Tensor]:
        """The inputs that are read, and only ever as labels or indices."""
        as_labels: set[Tensor | None] = set()
        as_values: set[Tensor | None] = set(self.outputs.values())
        for node in self.nodes:
            for name, operand in node.named_operands():
                (as_labels if name in node.op.labels else as_values).add(operand)
        return {x for x in self.inputs.values() if x in as_labels and x not in as_values}

    def same_as(self, other: "Graph") -> bool:
        """Whether both do the same, whatever their tensors are called."""
        return self._structure() == other._structure()

    def _structure(self) -> list[object]:
        tensors = [*self.inputs.values(), *self.makers]
        index_of: dict[Tensor | None, int] = {tensor: i for i, tensor in enumerate(tensors)}
        nodes_by_index = [(node.op, [index_of.get(t, t) for t in node.operands]) for node in self.nodes]
        return [list(self.inputs), nodes_by_index, [index_of[t] for t in self.outputs.values()]]
