"""Ops that are random in training and the identity otherwise."""

from dataclasses import dataclass

from translator.graph.core import ModalOp


class Noise(ModalOp):
    needs = ("mask",)
    cache = "mask"
    backward_of = "dropout"


@dataclass(frozen=True)
class Dropout(Noise):
    rate: float
    shared_axes: tuple[int, ...] = ()


class AlphaDropout(Dropout): ...


@dataclass(frozen=True)
class GaussianDropout(Noise):
    rate: float


@dataclass(frozen=True)
class GaussianNoise(Noise):
    deviation: float
