"""The vector forms of NumPy's functions. NaN and infinity give what they give there."""

import functools
import math
from collections.abc import Callable, Sequence

from nnlib.engines.cpu.formulas.vectors import Lanes
from nnlib.engines.cpu.vector_ir import LOG_2_HIGH, LOG_2_LOW, ROUNDER

_SQRT_HALF_BITS = 0x3F3504F3
# erfc(z) / (t * exp(-z^2)) as a polynomial in t - 1/2, for t = 1 / (1 + z/2): a least-squares fit up to z = 10.1.
_ERFC_FIT = (
    0.510791372, 0.687160841, 0.558939132, 0.145749598, -0.171870835, -0.103145877, 0.0954726331, 0.0490298047,
    -0.0601331716,
)  # fmt: skip


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """The coefficients start at the power 0."""
    return functools.reduce(lambda total, c: total.multiply_add(x, c), coefficients[-2::-1], x.like(coefficients[-1]))


def _power_of_two(exponent: Lanes) -> Lanes:
    """For whole numbers from -126 to 127. Adding 2^23 leaves the biased exponent in the lowest bits."""
    bits = (exponent + (2.0**23 + 127)).to_bits()
    return exponent.from_bits(exponent.builder.shl(bits, bits.type([23] * bits.type.count)))


def _split_exp(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return a whole `exponent` and a small `excess`, such that exp(x) = 2^exponent * (1 + excess)."""
    exponent = x.multiply_add(1 / math.log(2), ROUNDER) - ROUNDER
    rest = exponent.multiply_add(-LOG_2_LOW, exponent.multiply_add(-LOG_2_HIGH, x))
    series = _polynomial(rest, [1 / math.factorial(power) for power in range(2, 8)])
    return exponent, series.multiply_add(rest * rest, rest)


def exp(x: Lanes) -> Lanes:
    exponent, excess = _split_exp(x.clamp(-104, 89))
    # The power comes in two factors, since neither 2^128 nor those below 2^-126 can be made from their bits.
    is_large = exponent.compare(">", 0)
    power = _power_of_two(exponent + x.like(32).unless(is_large, -1))
    y = power.multiply_add(excess, power).unless(x.compare("<", -104), 0)  # an underflow is slow on some processors
    return y * x.like(2.0**-32).unless(is_large, 2)


def _small_expm1(x: Lanes) -> Lanes:
    """For x from -20 to 20. It keeps the digits of a small x."""
    exponent, excess = _split_exp(x)
    power = _power_of_two(exponent)
    return power.multiply_add(excess, power - 1)


def expm1(x: Lanes) -> Lanes:
    return _small_expm1(x.clamp(-20, 20)).unless(x.compare(">", 20), exp(x))


def tanh(x: Lanes) -> Lanes:
    growth = _small_expm1((x + x).clamp(-20, 20))
    return growth / (growth + 2)


def log(x: Lanes) -> Lanes:
    builder = x.builder
    is_subnormal = x.compare("<", 2.0**-126)
    bits = x.unless(is_subnormal, x * 2.0**23).to_bits()
    shift, offset = (bits.type([number] * bits.type.count) for number in (23, _SQRT_HALF_BITS))
    # x = 2^exponent * m, with m between sqrt(1/2) and sqrt(2).
    whole = builder.ashr(builder.sub(bits, offset), shift)
    f = x.from_bits(builder.sub(bits, builder.shl(whole, shift))) - 1
    exponent = Lanes(builder, builder.sitofp(whole, x.value.type))
    exponent = exponent.unless(is_subnormal, exponent - 23)
    # log(1 + f) = 2 atanh(s), whose first term is f - s * f.
    s = f / (f + 2)
    series = _polynomial(s * s, [2 / 3, 2 / 5, 2 / 7, 2 / 9]) * (s * s)
    y = exponent.multiply_add(LOG_2_HIGH, exponent.multiply_add(LOG_2_LOW, s.multiply_add(series - f, f)))
    y = x.unless(x.compare("<", math.inf), y)
    return y.unless(x.compare("==", 0), -math.inf).unless(x.compare("<", 0), math.nan)


def log1p(x: Lanes) -> Lanes:
    rounded = x + 1
    y = log(rounded) * (x / (rounded - 1))  # the quotient makes up for that rounding
    return y.unless(rounded.compare("==", 1), x).unless(x.compare("==", math.inf), x)


def erfc(x: Lanes) -> Lanes:
    z = abs(x).clamp(0, 10.1)
    t = z.like(1) / z.multiply_add(0.5, 1)
    square = z * z
    tail = exp(-square) * (t * _polynomial(t - 0.5, _ERFC_FIT))
    # Make up for the square's rounding. `high` has so few digits that its own square is exact.
    high = (z + 2.0**15) - 2.0**15
    tail = (high - z).multiply_add(z + high, square - high * high).multiply_add(tail, tail)
    return tail.unless(x.compare("<", 0), x.like(2) - tail)


def erf(x: Lanes) -> Lanes:
    terms = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(10)]
    near_zero = x * _polynomial(x * x, terms)
    return (x.like(1) - erfc(abs(x))).with_sign_of(x).unless(abs(x).compare("<", 1), near_zero)


def _choose(a: Lanes, b: Lanes, relation: str) -> Lanes:
    """Return the one that stands in `relation` to the other, or NaN if either is."""
    return b.unless(a.compare(relation, b), a).unless(a.compare("!=", a), a)


FUNCTIONS: dict[str, Callable[..., Lanes]] = {
    "add": Lanes.__add__,
    "subtract": Lanes.__sub__,
    "multiply": Lanes.__mul__,
    "divide": Lanes.__truediv__,
    "negative": Lanes.__neg__,
    "absolute": Lanes.__abs__,
    "sqrt": Lanes.sqrt,
    "maximum": functools.partial(_choose, relation=">"),
    "minimum": functools.partial(_choose, relation="<"),
    "sign": lambda x: x.unless(x.compare(">", 0), 1).unless(x.compare("<", 0), -1),
    "less": lambda a, b: a.compare("<", b),
    "less_equal": lambda a, b: a.compare("<=", b),
    "greater": lambda a, b: a.compare(">", b),
    "greater_equal": lambda a, b: a.compare(">=", b),
    "equal": lambda a, b: a.compare("==", b),
    "not_equal": lambda a, b: a.compare("!=", b),
    "bitwise_and": lambda a, b: Lanes(a.builder, a.builder.and_(a.value, b.value)),
    "where": lambda condition, yes, no: no.unless(condition, yes),
    **{function.__name__: function for function in (exp, expm1, tanh, log, log1p, erf, erfc)},
}
"""By the names of NumPy's functions."""
