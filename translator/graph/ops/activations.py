"""Element-wise functions of one tensor. nnlib states each formula."""

from dataclasses import dataclass

from translator.graph.core import Op


@dataclass(frozen=True)
class Relu(Op):
    slope: float = 0.0
    threshold: float = 0.0
    ceiling: float | None = None


@dataclass(frozen=True)
class Elu(Op):
    alpha: float = 1.0


@dataclass(frozen=True)
class HardSigmoid(Op):
    needs = ("y",)

    slope: float


@dataclass(frozen=True)
class Clip(Op):
    low: float
    high: float


@dataclass(frozen=True)
class Shrink(Op):
    threshold: float
    soft: bool = False


@dataclass(frozen=True)
class Rescale(Op):
    needs = ()

    scale: float = 1.0
    shift: float = 0.0


@dataclass(frozen=True)
class Power(Op):
    exponent: float
    scale: float = 1.0
    shift: float = 0.0


class Sigmoid(Op):
    needs = ("y",)


class Tanh(Op):
    needs = ("y",)


class Exp(Op):
    needs = ("y",)


class Absolute(Op): ...


class Gelu(Op): ...


class HardSilu(Op): ...


class LogSigmoid(Op): ...


class Mish(Op): ...


class Selu(Op): ...


class Silu(Op): ...


class Softplus(Op): ...


class Softsign(Op): ...


class SparsePlus(Op): ...


class Squareplus(Op): ...
