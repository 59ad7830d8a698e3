"""Ops that are random in training and the identity otherwise."""

from dataclasses import dataclass

from nnlib.common.shapes import Shape
from nnlib.graph.core import ModalOp


class Noise(ModalOp):
    needs = ("mask",)
    cache = "mask"
    backward_of = "dropout"


@dataclass(frozen=True)
class Dropout(Noise):
    rate: float
    shared_axes: tuple[int, ...] = ()

    def infer(self, *shapes: Shape) -> list[Shape]:
        (x,) = shapes
        if not set(self.shared_axes) <= set(range(len(x))):
            raise ValueError(f"shared_axes is {self.shared_axes}, but must count axes from 0 to {len(x) - 1}")
        return [x]


class AlphaDropout(Dropout): ...


@dataclass(frozen=True)
class GaussianDropout(Noise):
    rate: float


@dataclass(frozen=True)
class GaussianNoise(Noise):
    deviation: float
