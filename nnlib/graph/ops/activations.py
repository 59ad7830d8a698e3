"""Element-wise functions of one tensor. nnlib states each formula."""

from dataclasses import dataclass

from nnlib.graph.core import Op


class Elementwise(Op):
    """Each result depends on the same cell of the input alone."""


@dataclass(frozen=True)
class Relu(Elementwise):
    slope: float = 0.0
    threshold: float = 0.0
    ceiling: float | None = None


@dataclass(frozen=True)
class Elu(Elementwise):
    alpha: float = 1.0


@dataclass(frozen=True)
class HardSigmoid(Elementwise):
    needs = ("y",)

    slope: float


@dataclass(frozen=True)
class Clip(Elementwise):
    low: float
    high: float


@dataclass(frozen=True)
class Shrink(Elementwise):
    threshold: float
    soft: bool = False


@dataclass(frozen=True)
class Rescale(Elementwise):
    needs = ()

    scale: float = 1.0
    shift: float = 0.0


@dataclass(frozen=True)
class Power(Elementwise):
    exponent: float
    scale: float = 1.0
    shift: float = 0.0


class Sigmoid(Elementwise):
    needs = ("y",)


class Tanh(Elementwise):
    needs = ("y",)


class Exp(Elementwise):
    needs = ("y",)


class Absolute(Elementwise): ...


class Gelu(Elementwise): ...


class HardSilu(Elementwise): ...


class LogSigmoid(Elementwise): ...


class Mish(Elementwise): ...


class Selu(Elementwise): ...


class Silu(Elementwise): ...


class Softplus(Elementwise): ...


class Softsign(Elementwise): ...


class SparsePlus(Elementwise): ...


class Squareplus(Elementwise): ...


class Log(Elementwise): ...


class Sin(Elementwise): ...


class Cos(Elementwise): ...


class Erf(Elementwise): ...
