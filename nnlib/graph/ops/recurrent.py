"""Recurrent layers, after the dense layer on their input. nnlib states each step."""

from dataclasses import dataclass
from typing import ClassVar

from nnlib.common.errors import check_choice
from nnlib.common.shapes import Shape, show_shape
from nnlib.graph.core import ModalOp, Tensor
from nnlib.layers.cells import ACTIVATIONS


@dataclass(frozen=True, kw_only=True)
class Recurrent(ModalOp):
    """The results are the sequence, then the last states."""

    gates: ClassVar[int]
    states: ClassVar[int] = 1
    fixed = ("mask", "carry")
    labels = ("mask", "carry")
    needs = ("steps",)
    cache = "steps"
    several_results = True

    activation: str = "tanh"
    slope: float = 0.2
    backwards: bool = False
    time_first: bool = False
    dropout: float = 0.0

    def __post_init__(self) -> None:
        for name in "activation", "gate":
            check_choice(name, getattr(self, name, "sigmoid"), [*ACTIVATIONS, "hard_sigmoid"])

    def infer(self, *shapes: Shape) -> list[Shape]:
        x, (rows, units) = shapes[:2]
        if len(x) != 3 or x[2] != rows or rows != self.gates * (units or 0):
            raise ValueError(f"it takes (samples, steps, {rows}), not {show_shape(x)}")
        return [(*x[:2], units), *[(x[self.time_first], units)] * self.states]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return self.time_first


class Rnn(Recurrent):
    gates = 1
    operands = ("x", "kernel", "h", "mask", "carry")


@dataclass(frozen=True, kw_only=True)
class Lstm(Recurrent):
    gates = 4
    states = 2
    operands = ("x", "kernel", "h", "c", "mask", "carry")

    gate: str = "sigmoid"


@dataclass(frozen=True, kw_only=True)
class Gru(Recurrent):
    gates = 3
    operands = ("x", "kernel", "bias", "h", "mask", "carry")

    gate: str = "sigmoid"
    reset_after: bool = False
