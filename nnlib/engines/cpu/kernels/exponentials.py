"""Functions of vectors that rest on the exponential. NaN stays NaN."""

import math

from nnlib.engines.cpu.kernels.language import inline
from nnlib.engines.cpu.kernels.vectors import Vector, clamp, multiply_add, power_of_two, splat
from nnlib.engines.cpu.vector_ir import LOG_2_HIGH, LOG_2_LOW, ROUNDER

_LOG2_E = 1 / math.log(2)


@inline
def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """Return a power of two and a small `excess`, such that exp(x) = power * (1 + excess)."""
    exponent = multiply_add(x, splat(_LOG2_E), splat(ROUNDER)) - splat(ROUNDER)
    rest = multiply_add(exponent, splat(-LOG_2_LOW), multiply_add(exponent, splat(-LOG_2_HIGH), x))
    series = multiply_add(splat(1 / 5040), rest, splat(1 / 720))  # Taylor's, from the seventh power down
    series = multiply_add(series, rest, splat(1 / 120))
    series = multiply_add(series, rest, splat(1 / 24))
    series = multiply_add(series, rest, splat(1 / 6))
    series = multiply_add(series, rest, splat(1 / 2))
    return power_of_two(exponent), multiply_add(series, rest * rest, rest)


@inline
def sigmoid(x: Vector) -> Vector:
    power, excess = _split_exp(clamp(splat(0) - x, -20, 89))  # at 89 the power is infinite, and the result 0
    return splat(1) / multiply_add(power, splat(1) + excess, splat(1))


@inline
def tanh(x: Vector) -> Vector:
    power, excess = _split_exp(clamp(x + x, -20, 20))
    expm1 = multiply_add(power, excess, power - splat(1))  # which keeps the digits of a small x
    return expm1 / (expm1 + splat(2))
