"""Element-wise functions of one tensor. nnlib states each formula."""

import math
from typing import Self

from nnlib.common.dtypes import DType, is_whole
from nnlib.graph.attributes import DEFAULT
from nnlib.graph.op import Family, Op, Order


class Elementwise(Op):
    """Each result depends on the same cell of the input alone."""

    family = Family.ACTIVATION

    def permuted(self, order: Order) -> Self | None:
        return self


class Relu(Elementwise):
    kinked_at_zero = True

    slope: float = DEFAULT
    threshold: float = DEFAULT
    ceiling: float | None = DEFAULT

    def keeps(self, dtype: DType) -> bool:
        return dtype is DType.INTEGER and not self.slope and is_whole(self.threshold) and is_whole(self.ceiling or 0)


class Elu(Elementwise):
    kinked_at_zero = True

    alpha: float = DEFAULT


class HardSigmoid(Elementwise):
    needs = ("y",)

    slope: float


class Clip(Elementwise):
    low: float
    high: float

    def keeps(self, dtype: DType) -> bool:
        return dtype is DType.INTEGER and all(is_whole(bound) or math.isinf(bound) for bound in (self.low, self.high))


class Shrink(Elementwise):
    threshold: float
    soft: bool = DEFAULT


class Rescale(Elementwise):
    can_overflow = True
    needs = ()

    scale: float = DEFAULT
    shift: float = DEFAULT

    def keeps(self, dtype: DType) -> bool:
        return dtype is DType.INTEGER and is_whole(self.scale) and is_whole(self.shift)


class Power(Elementwise):
    can_overflow = True
    exponent: float
    scale: float = DEFAULT
    shift: float = DEFAULT

    def keeps(self, dtype: DType) -> bool:
        are_whole = all(map(is_whole, (self.exponent, self.scale, self.shift)))
        return dtype is DType.INTEGER and self.exponent >= 0 and are_whole


class Sigmoid(Elementwise):
    needs = ("y",)


class Tanh(Elementwise):
    needs = ("y",)


class Exp(Elementwise):
    needs = ("y",)


class Absolute(Elementwise):
    def keeps(self, dtype: DType) -> bool:
        return dtype is DType.INTEGER


class Gelu(Elementwise): ...


class HardSilu(Elementwise): ...


class LogSigmoid(Elementwise): ...


class Mish(Elementwise): ...


class Selu(Elementwise):
    kinked_at_zero = True


class Silu(Elementwise): ...


class Softplus(Elementwise): ...


class Softsign(Elementwise): ...


class SparsePlus(Elementwise): ...


class Squareplus(Elementwise): ...


class Log(Elementwise): ...


class Sin(Elementwise): ...


class Cos(Elementwise): ...


class Erf(Elementwise): ...


class Tan(Elementwise): ...


class Asin(Elementwise): ...


class Acos(Elementwise): ...


class Atan(Elementwise): ...


class Sinh(Elementwise): ...


class Cosh(Elementwise): ...
