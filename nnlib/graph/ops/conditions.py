"""Ops that decide between values. True is 1 and false 0."""

from dataclasses import dataclass

from nnlib.common.errors import check_choice
from nnlib.common.shapes import Shape, show_shape
from nnlib.graph.core import Op, Tensor
from nnlib.graph.ops.activations import Elementwise
from nnlib.graph.ops.arithmetic import Broadcasting
from nnlib.layers.conditions import RELATIONS, ROUNDINGS


@dataclass(frozen=True)
class Compare(Elementwise):
    fixed = labels = ("x",)

    relation: str
    value: float = 0.0

    def __post_init__(self) -> None:
        check_choice("relation", self.relation, RELATIONS)


@dataclass(frozen=True)
class Rounded(Elementwise):
    fixed = ("x",)

    way: str

    def __post_init__(self) -> None:
        check_choice("way", self.way, ROUNDINGS)


class CheckExact(Elementwise):
    fixed = ("x",)


class Where(Broadcasting):
    operands = needs = ("condition", "a", "b")
    fixed = labels = ("condition",)


@dataclass(frozen=True)
class Causal(Op):
    needs = ()

    fill: float = 0.0

    def infer(self, *shapes: Shape) -> list[Shape]:
        if len(shapes[0]) < 2:
            raise ValueError(f"the input {show_shape(shapes[0])} must have two axes or more")
        return [shapes[0]]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return operands[0].rank == 2
