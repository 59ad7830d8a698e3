"""Element-wise arithmetic on several arrays, which broadcast as in NumPy unless an `axis` aligns them."""

import functools
import operator
from collections.abc import Sequence

from nnlib.common.arrays import Array, align_axes, axis_back, axis_last, is_on_gpu, namespace
from nnlib.common.dtypes import is_integer
from nnlib.reference import channels, pointwise
from nnlib.reference.formulas import formula
from nnlib.reference.sums import sum_to, sum_to_aligned

__all__ = [
    "add", "add_backward", "divide", "divide_backward", "floor_divide", "maximum", "maximum_backward", "minimum",
    "minimum_backward", "mod", "mod_backward", "multiply", "multiply_backward", "raise_to", "raise_to_backward",
    "scale", "scale_backward", "shift", "shift_backward", "subtract", "subtract_backward",
]  # fmt: skip


def _apply_weights(xs: Sequence[Array], weights: Sequence[float] | None) -> Sequence[Array]:
    return xs if weights is None else [weight * x for weight, x in zip(weights, xs, strict=True)]


def add(*xs: Array, weights: Sequence[float] | None = None) -> Array:
    """Add the arrays, each term times its entry in `weights`."""
    return functools.reduce(_add_two, _apply_weights(xs, weights))


def _add_two(a: Array, b: Array) -> Array:
    # The usual sum has a kernel that is built ahead, on the GPU too.
    if getattr(a, "shape", ()) == getattr(b, "shape", ()):
        return pointwise.add_relu(a, b, pointwise.NO_RELU)
    return _add_broadcasting(a, b)


@formula
def _add_broadcasting(a: Array, b: Array) -> Array:
    return a + b


def add_backward(dout: Array, *xs: Array, weights: Sequence[float] | None = None) -> Sequence[Array]:
    """Return the gradient of `add` for each term. Only the shapes of `xs` are read."""
    return _apply_weights([sum_to(dout, x.shape) for x in xs], weights)


@formula
def subtract(a: Array, b: Array) -> Array:
    """Return a - b."""
    return a - b


def subtract_backward(dout: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """Return the gradients of `subtract`: (da, db). Only the shapes of `a` and `b` are read."""
    return sum_to(dout, a.shape), -sum_to(dout, b.shape)


@formula
def multiply(*xs: Array) -> Array:
    """Multiply the arrays element by element."""
    return functools.reduce(operator.mul, xs)


def multiply_backward(dout: Array, *xs: Array) -> Sequence[Array]:
    """Return the gradient of `multiply` for each factor."""
    return [sum_to(multiply(dout, *xs[:i], *xs[i + 1 :]), x.shape) for i, x in enumerate(xs)]


@formula
def divide(a: Array, b: Array) -> Array:
    """Return a / b."""
    return a / b


def divide_backward(dout: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """Return the gradients of `divide`: (da, db)."""
    da = divide(dout, b)
    return sum_to(da, a.shape), -sum_to(divide(multiply(da, a), b), b.shape)


def raise_to(a: Array, b: Array) -> Array:
    """Return a ** b."""
    return a**b


def raise_to_backward(dout: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """Return the gradients of `raise_to`: (da, db). Where `a` is not positive, db is 0."""
    xp = namespace(a)
    logarithm = xp.log(xp.where(a > 0, a, 1))
    return sum_to(dout * b * a ** (b - 1), a.shape), sum_to(dout * a**b * logarithm, b.shape)


def _check_divisor(a: Array, b: Array) -> None:
    if is_integer(a) and is_integer(b) and not b.all():
        raise ValueError("the model divides an integer by zero")


def floor_divide(a: Array, b: Array) -> Array:
    """Return a / b, rounded down."""
    _check_divisor(a, b)
    return a // b if is_integer(a) and is_integer(b) else namespace(a).floor(a / b)


def mod(a: Array, b: Array) -> Array:
    """Return the remainder of a / b, with the sign of b. It is exact however large `a` is."""
    _check_divisor(a, b)
    if not is_on_gpu(a) or (is_integer(a) and is_integer(b)):
        return a % b
    # For floats, CuPy's % is a - floor(a / b) * b, which loses the digits of a large quotient. Its fmod is exact.
    xp = namespace(a)
    remainder = xp.fmod(a, b)
    has_wrong_sign = (remainder != 0) & ((remainder < 0) != (b < 0))
    return xp.where(has_wrong_sign, remainder + b, remainder)


def mod_backward(dout: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """Return the gradients of `mod`: (da, db)."""
    return sum_to(dout, a.shape), -sum_to(dout * namespace(a).floor(a / b), b.shape)


def _extremum_backward(dout: Array, y: Array, xs: Sequence[Array]) -> Sequence[Array]:
    xp = namespace(dout)
    gradients = []
    for x in xs:
        wins = x == y
        gradients.append(sum_to(xp.where(wins, dout, 0), x.shape))
        dout = xp.where(wins, 0, dout)
    return gradients


@formula
def maximum(*xs: Array) -> Array:
    """Return the element-wise maximum of the arrays."""
    return functools.reduce(namespace(xs[0]).maximum, xs)


def maximum_backward(dout: Array, y: Array, *xs: Array) -> Sequence[Array]:
    """Return the gradient of `maximum` for each array; in a tie the first takes it."""
    return _extremum_backward(dout, y, xs)


@formula
def minimum(*xs: Array) -> Array:
    """Return the element-wise minimum of the arrays."""
    return functools.reduce(namespace(xs[0]).minimum, xs)


def minimum_backward(dout: Array, y: Array, *xs: Array) -> Sequence[Array]:
    """Return the gradient of `minimum` for each array; in a tie the first takes it."""
    return _extremum_backward(dout, y, xs)


def _are_vectors_along(x: Array, axis: int, *operands: Array | None) -> bool:
    """Whether each operand is a vector as long as that axis."""
    return axis < x.ndim and all(operand is None or operand.shape == (x.shape[axis],) for operand in operands)


def scale(x: Array, factor: Array, bias: Array | None = None, *, axis: int = 1) -> Array:
    """Return x * factor + bias, whose axes meet those of `x` from `axis` on."""
    if _are_vectors_along(x, axis, factor, bias):
        return axis_back(channels.affine(axis_last(x, axis), None, factor, bias), axis)
    y = multiply(x, align_axes(factor, x, axis))
    return y if bias is None else shift(y, bias, axis=axis)


def scale_backward(
    dout: Array, x: Array, factor: Array, bias: Array | None = None, *, axis: int = 1
) -> tuple[Array, Array, Array | None]:
    """Return the gradients of `scale`: (dx, dfactor, dbias)."""
    if _are_vectors_along(x, axis, factor, bias) and dout.shape == x.shape:
        zeros = namespace(x).zeros_like(factor)
        sums, dfactor = channels.sums_and_products(axis_last(dout, axis), axis_last(x, axis), zeros)
        return scale(dout, factor, axis=axis), dfactor, None if bias is None else sums
    dbias = None if bias is None else sum_to_aligned(dout, bias, axis)
    return multiply(dout, align_axes(factor, x, axis)), sum_to_aligned(multiply(dout, x), factor, axis), dbias


def shift(x: Array, bias: Array, *, axis: int = 1) -> Array:
    """Return x + bias, whose axes meet those of `x` from `axis` on."""
    return _add_broadcasting(x, align_axes(bias, x, axis))


def shift_backward(dout: Array, bias: Array, *, axis: int = 1) -> tuple[Array, Array]:
    """Return the gradients of `shift`: (dx, dbias)."""
    return dout, sum_to_aligned(dout, bias, axis)
