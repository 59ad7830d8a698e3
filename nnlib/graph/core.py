"""Tensors, the op protocol, nodes and graphs."""

import functools
import re
from dataclasses import dataclass
from typing import ClassVar

from nnlib.common.arrays import Array
from nnlib.common.shapes import Shape


@dataclass(eq=False)
class Tensor:
    name: str
    """What the source calls it. Not unique, and not yet an identifier."""
    shape: Shape
    batched: bool = True
    """Whether it depends on an input, and so has the samples on its first axis."""

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(eq=False, kw_only=True)
class Param(Tensor):
    """A stored array, named <source layer>/<role>. Ops take it like any other operand."""

    value: Array
    learned: bool = True
    batched: bool = False


@dataclass(frozen=True)
class Op:
    """What a node computes. The fields are the attributes; the class says the rest."""

    operands: ClassVar[tuple[str, ...]] = ("x",)
    """Named as in nnlib. Those after the required ones may be None; ("*xs",) is any number of them."""
    fixed: ClassVar[tuple[str, ...]] = ()
    """The operands that get no gradient."""
    labels: ClassVar[tuple[str, ...]] = ()
    """Those of them that hold labels or indices."""
    needs: ClassVar[tuple[str, ...]] = ("x",)
    """What the backward pass reads: operands, the result "y", and the cache."""
    cache: ClassVar[str | None] = None
    """The name of a further result, which only the backward pass reads."""
    several_results: ClassVar[bool] = False
    backward_of: ClassVar[str | None] = None
    """The op whose backward function this one shares."""
    name: ClassVar[str]
    """That of its nnlib function: the class's, in snake case."""

    def __init_subclass__(cls) -> None:
        cls.name = re.sub(r"(?<=.)(?=[A-Z])", "_", cls.__name__).lower()

    def infer(self, *shapes: Shape) -> list[Shape]:
        """Return the results' shapes from those of the operands present, or raise ValueError."""
        return [shapes[0]]

    def mixes_samples(self, *operands: Tensor) -> bool:
        """Whether one sample's result can depend on the other samples, or on their number."""
        return False

    def rows_per_sample(self, rows: int, *operands: Tensor) -> int:
        """Return how many entries of the result's first axis a sample has, if it has `rows` in the operands."""
        return rows


@dataclass(frozen=True, kw_only=True)
class ModalOp(Op):
    """An op that behaves differently in training."""

    training: bool | None = None
    """The mode that the source fixes for this layer; None follows the run."""


@dataclass(eq=False)
class Node:
    op: Op
    operands: tuple[Tensor | None, ...]
    results: tuple[Tensor, ...]
    layer: str

    @property
    def present(self) -> list[Tensor]:
        return [operand for operand in self.operands if operand]

    @property
    def differentiable(self) -> list[Tensor | None]:
        """The operands that the backward pass gives a gradient for, with None for one that is absent."""
        return [operand for name, operand in self.named_operands() if name not in self.op.fixed]

    def named_operands(self) -> list[tuple[str, Tensor | None]]:
        names = self.op.operands
        if names[0].startswith("*"):
            return [(names[0], operand) for operand in self.operands]
        return list(zip(names, self.operands + (None,) * (len(names) - len(self.operands)), strict=True))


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
    def makers(self) -> dict[Tensor, Node]:
        return {result: node for node in self.nodes for result in node.results}

    @functools.cached_property
    def independent_samples(self) -> bool:
        batched = [node for node in self.nodes if node.results[0].batched]
        rows = self.rows_per_sample
        mixed = any(node.op.mixes_samples(*node.present) for node in batched)
        return not mixed and all(rows.get(tensor, 1) == 1 for tensor in self.outputs.values())

    @functools.cached_property
    def rows_per_sample(self) -> dict[Tensor, int]:
        """For each node's result: 1, unless the steps of a sequence are folded into its first axis."""
        rows: dict[Tensor, int] = {}
        for node in self.nodes:
            given = max((rows.get(tensor, 1) for tensor in node.present), default=1)
            rows |= dict.fromkeys(node.results, node.op.rows_per_sample(given, *node.present))
        return rows

    @functools.cached_property
    def labels(self) -> set[Tensor]:
        """The inputs that are read, and only ever as labels or indices."""
        uses = [(t, name in node.op.labels) for node in self.nodes for name, t in node.named_operands()]
        others = {t for t, as_labels in uses if not as_labels} | set(self.outputs.values())
        return {t for t, _ in uses if t and t not in others} & set(self.inputs.values())

    def same_as(self, other: "Graph") -> bool:
        """Whether both do the same, whatever their tensors are called."""
        return self._structure() == other._structure()

    def _structure(self) -> list[object]:
        tensors = [*self.inputs.values(), *self.makers]
        place: dict[Tensor | None, int] = {tensor: i for i, tensor in enumerate(tensors)}
        steps = [(node.op, [place.get(t, t) for t in node.operands]) for node in self.nodes]
        return [list(self.inputs), steps, [place[t] for t in self.outputs.values()]]
