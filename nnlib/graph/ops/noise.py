"""Ops that are random in training and the identity otherwise, and draws that follow from a seed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self

from nnlib.common.shapes import Shape
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import ModalOp, Op, Order, permuted_axis
from nnlib.graph.shape_rules import count


class Noise(ModalOp):
    needs: ClassVar[tuple[str, ...]] = ("mask",)
    cache = "mask"
    backward_of: ClassVar[str | None] = "dropout"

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


class StatelessUniform(Op):
    """A sample's draws follow from its place in the batch. One may still be split, and each piece then starts anew."""

    operands = fixed = any_type = ("like",)

    seeds: tuple[int, int]
    count: int = DEFAULT

    def check_attributes(self) -> None:
        if len(self.seeds) != 2 or not all(-(2**31) <= seed < 2**31 for seed in self.seeds) or self.count < 1:
            raise ValueError(f"it takes two seeds of 32 bits and a positive count, not {self.seeds} and {self.count}")

    def infer(self, *shapes: Shape) -> list[Shape]:
        if not shapes[0]:
            raise ValueError("it takes samples, not a scalar")
        return [(shapes[0][0], self.count)]

    def permuted(self, order: Order) -> Self | None:
        return None if order[0] else self
