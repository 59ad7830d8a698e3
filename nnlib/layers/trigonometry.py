"""Trigonometric and hyperbolic functions, element by element. `sin`, `cos` and `tanh` are among the activations."""

from nnlib.common.arrays import Array, namespace
from nnlib.reference.sums import sum_to

__all__ = [
    "acos", "acos_backward", "asin", "asin_backward", "atan", "atan2", "atan2_backward", "atan_backward",
    "cosh", "cosh_backward", "sinh", "sinh_backward", "tan", "tan_backward",
]  # fmt: skip


def tan(x: Array) -> Array:
    """Return the tangent."""
    return namespace(x).tan(x)


def tan_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `tan`."""
    return dout / namespace(x).cos(x) ** 2


def asin(x: Array) -> Array:
    """Return the inverse sine."""
    return namespace(x).arcsin(x)


def asin_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `asin`."""
    return dout / namespace(x).sqrt((1 - x) * (1 + x))


def acos(x: Array) -> Array:
    """Return the inverse cosine."""
    return namespace(x).arccos(x)


def acos_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `acos`."""
    return -asin_backward(dout, x)


def atan(x: Array) -> Array:
    """Return the inverse tangent."""
    return namespace(x).arctan(x)


def atan_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `atan`."""
    return dout / (1 + x * x)


def sinh(x: Array) -> Array:
    """Return the hyperbolic sine."""
    return namespace(x).sinh(x)


def sinh_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `sinh`."""
    return dout * cosh(x)


def cosh(x: Array) -> Array:
    """Return the hyperbolic cosine."""
    return namespace(x).cosh(x)


def cosh_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `cosh`."""
    return dout * sinh(x)


def atan2(a: Array, b: Array) -> Array:
    """Return the angle of the point (b, a), from -pi to pi. The two broadcast."""
    return namespace(a).arctan2(a, b)


def atan2_backward(dout: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """Return the gradients of `atan2`: (da, db)."""
    scaled = dout / (a * a + b * b)
    return sum_to(scaled * b, a.shape), -sum_to(scaled * a, b.shape)
