"""Recurrent layers, after the dense layer on their input. nnlib states each step."""

from collections.abc import Sequence
from typing import ClassVar

from nnlib.common.errors import check_choice
from nnlib.common.shapes import Shape, show_shape
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import Family, ModalOp
from nnlib.graph.shape_rules import count
from nnlib.graph.tensors import Tensor
from nnlib.layers.cells import ACTIVATION_NAMES


class Stepwise(ModalOp, kw_only=True):
    """The results are the sequence, then the last states."""

    family = Family.SEQUENCE
    gates: ClassVar[int]
    states: ClassVar[int] = 1
    any_type = ("mask",)
    needs = ("steps",)
    cache = "steps"
    several_results = True

    activation: str = DEFAULT
    slope: float = DEFAULT
    backwards: bool = DEFAULT
    dropout: float = DEFAULT

    def check_attributes(self) -> None:
        for name in "activation", "gate":
            check_choice(name, getattr(self, name, "sigmoid"), ACTIVATION_NAMES)

    @property
    def is_always_random(self) -> bool:
        return bool(self.dropout and self.training)

    def multiply_adds(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return count((*operands[0][:-1], *operands[1]))

    def other_operations(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return count(operands[0])


class Recurrent(Stepwise, kw_only=True):
    """Its states are vectors."""

    fixed = ("mask", "carry")
    labels = ("mask", "carry")

    time_first: bool = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        x, (rows, units) = shapes[:2]
        if len(x) != 3 or x[2] != rows or rows != self.gates * (units or 0):
            raise ValueError(f"it takes (samples, steps, {rows}), not {show_shape(x)}")
        samples = x[1] if self.time_first else x[0]
        final_states = [(samples, units) for _ in range(self.states)]
        return [(*x[:2], units), *final_states]

    def mixes_samples(self, *operands: Tensor) -> bool:
        return self.time_first


class Rnn(Recurrent):
    gates = 1
    operands = ("x", "kernel", "h", "mask", "carry")


class Lstm(Recurrent, kw_only=True):
    gates = 4
    states = 2
    operands = ("x", "kernel", "h", "c", "mask", "carry")

    gate: str = DEFAULT


class Gru(Recurrent, kw_only=True):
    gates = 3
    operands = ("x", "kernel", "bias", "h", "mask", "carry")

    gate: str = DEFAULT
    reset_after: bool = DEFAULT


class ConvLstm(Stepwise, kw_only=True):
    """Its states are images, with their channels last."""

    gates = 4
    states = 2
    operands = ("x", "kernel", "h", "c", "mask")
    fixed = labels = ("mask",)

    gate: str = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        x, (rows, filters, *window) = shapes[:2]
        if len(x) != len(window) + 3 or x[-1] != rows or rows != self.gates * (filters or 0):
            raise ValueError(f"it takes (samples, steps, {len(window)} spatial axes, {rows}), not {show_shape(x)}")
        state = (x[0], *x[2:-1], filters)
        return [(*x[:-1], filters), state, state]
