"""Ops that are random in training and the identity otherwise."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from nnlib.common.shapes import Shape
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import ModalOp, Order, permuted_axis
from nnlib.graph.shape_rules import count


class Noise(ModalOp):
    needs = ("mask",)
    cache = "mask"
    backward_of = "dropout"

    @property
    def is_always_random(self) -> bool:
        return bool(self.training)

    def permuted(self, order: Order) -> Self | None:
        return self

    def other_operations(self, operands: Sequence[Shape], result: Shape) -> int | None:
        return count(result) if self.training else 0


class Dropout(Noise):
    rate: float
    shared_axes: tuple[int, ...] = DEFAULT

    def infer(self, *shapes: Shape) -> list[Shape]:
        (x,) = shapes
        if not set(self.shared_axes) <= set(range(len(x))):
            raise ValueError(f"shared_axes is {self.shared_axes}, but must count axes from 0 to {len(x) - 1}")
        return [x]

    def permuted(self, order: Order) -> Self | None:
        return replace(self, shared_axes=tuple(permuted_axis(axis, order) for axis in self.shared_axes))


class AlphaDropout(Dropout): ...


class GaussianDropout(Noise):
    rate: float


class GaussianNoise(Noise):
    deviation: float


class UniformNoise(Noise):
    width: float
