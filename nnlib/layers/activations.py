"""Element-wise functions. Each backward function returns dx, from the input `x` or the result `y`."""

import importlib
import math
from typing import Any

import numpy as np

from nnlib.common.arrays import Array, align_axes, is_on_gpu, namespace, scalar_like
from nnlib.common.dtypes import is_integer
from nnlib.reference import pointwise
from nnlib.reference.formulas import formula
from nnlib.reference.sums import sum_to_aligned

__all__ = [
    "absolute", "absolute_backward", "clip", "clip_backward", "cos", "cos_backward", "elu", "elu_backward", "erf",
    "erf_backward", "exp", "exp_backward", "gelu", "gelu_backward", "hard_sigmoid", "hard_sigmoid_backward",
    "hard_silu", "hard_silu_backward", "log", "log_backward", "log_sigmoid", "log_sigmoid_backward", "mish",
    "mish_backward", "power", "power_backward", "prelu", "prelu_backward", "relu", "relu_backward", "rescale",
    "rescale_backward", "selu", "selu_backward", "shrink", "shrink_backward", "sigmoid", "sigmoid_backward", "silu",
    "silu_backward", "sin", "sin_backward", "softplus", "softplus_backward", "softsign", "softsign_backward",
    "sparse_plus", "sparse_plus_backward", "squareplus", "squareplus_backward", "tanh", "tanh_backward",
]  # fmt: skip

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def _where(condition: Array, yes: Array | float, no: Array | float) -> Array:
    return namespace(condition).where(condition, yes, no)


def relu_params(slope: float, ceiling: float | None) -> pointwise.ReluParams:
    if not slope and ceiling is None:
        return pointwise.PLAIN_RELU
    return pointwise.ReluParams(0, math.inf if ceiling is None else ceiling, slope)


def relu(x: Array, *, slope: float = 0.0, threshold: float = 0.0, ceiling: float | None = None) -> Array:
    """Return x above `threshold`, at most `ceiling`, and slope * (x - threshold) elsewhere."""
    if not threshold and not is_integer(x):
        return pointwise.add_relu(x, None, relu_params(slope, ceiling))
    xp = namespace(x)
    y = x * (x > scalar_like(x, threshold))
    if ceiling is not None:
        y = xp.clip(y, 0, scalar_like(x, ceiling))
    return y + slope * xp.minimum(x - threshold, 0) if slope else y


def relu_backward(
    dout: Array, x: Array, *, slope: float = 0.0, threshold: float = 0.0, ceiling: float | None = None
) -> Array:
    """Return dx, the gradient of `relu`."""
    if not threshold:
        return pointwise.relu_backward(dout, x, ceiling, slope)
    above = x > threshold
    passes = above if ceiling is None else above & (x > 0) & (x < ceiling)
    dx = _where(passes, dout, 0)
    return _where(above, dx, slope * dout) if slope else dx


def prelu(x: Array, slope: Array) -> Array:
    """Return x where positive and slope * x elsewhere. The axes of `slope` meet those of `x` from axis 1 on."""
    return scale_unless_positive(x, x, align_axes(slope, x, 1))


@formula
def scale_unless_positive(values: Array, x: Array, slope: Array) -> Array:
    return _where(x > 0, values, values * slope)


@formula
def _times_negative_part(dout: Array, x: Array) -> Array:
    return dout * namespace(x).minimum(x, 0)


def prelu_backward(dout: Array, x: Array, slope: Array) -> tuple[Array, Array]:
    """Return the gradients of `prelu`: (dx, dslope)."""
    dslope = sum_to_aligned(_times_negative_part(dout, x), slope, 1)
    return scale_unless_positive(dout, x, align_axes(slope, x, 1)), dslope


@formula
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    """Return x where positive and alpha * (exp(x) - 1) elsewhere."""
    xp = namespace(x)
    return _where(x > 0, x, alpha * xp.expm1(xp.minimum(x, 0)))


@formula
def elu_backward(dout: Array, x: Array, *, alpha: float = 1.0) -> Array:
    """Return dx, the gradient of `elu`."""
    xp = namespace(x)
    return _where(x > 0, dout, dout * alpha * xp.exp(xp.minimum(x, 0)))


@formula
def selu(x: Array) -> Array:
    """Return the self-normalising multiple of `elu`."""
    return SELU_SCALE * elu(x, alpha=SELU_ALPHA)


@formula
def selu_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `selu`."""
    return _where(x == 0, SELU_SCALE * dout, SELU_SCALE * elu_backward(dout, x, alpha=SELU_ALPHA))


@formula
def sigmoid(x: Array) -> Array:
    """Return 1 / (1 + exp(-x))."""
    with np.errstate(over="ignore"):  # infinity gives 0, which is right
        return 1 / (1 + namespace(x).exp(-x))


@formula
def sigmoid_backward(dout: Array, y: Array) -> Array:
    """Return dx, the gradient of `sigmoid`, from its result `y`."""
    return dout * y * (1 - y)


@formula
def hard_sigmoid(x: Array, *, slope: float) -> Array:
    """Return slope * x + 0.5, held between 0 and 1."""
    return namespace(x).clip(slope * x + 0.5, 0, 1)


@formula
def hard_sigmoid_backward(dout: Array, y: Array, *, slope: float) -> Array:
    """Return dx, the gradient of `hard_sigmoid`, from its result `y`."""
    return _where((y > 0) & (y < 1), slope * dout, 0)


@formula
def log_sigmoid(x: Array) -> Array:
    """Return log(sigmoid(x))."""
    return -softplus(-x)


@formula
def log_sigmoid_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `log_sigmoid`."""
    return dout * sigmoid(-x)


@formula
def tanh(x: Array) -> Array:
    """Return the hyperbolic tangent."""
    return namespace(x).tanh(x)


@formula
def tanh_backward(dout: Array, y: Array) -> Array:
    """Return dx, the gradient of `tanh`, from its result `y`."""
    return dout * (1 - y * y)


@formula
def clip(x: Array, *, low: float, high: float) -> Array:
    """Hold x between `low` and `high`."""
    if is_integer(x):
        low = scalar_like(x, max(low, 1 - 2**63))
        high = scalar_like(x, min(high, 2**63 - 1))
    return namespace(x).clip(x, low, high)


@formula
def clip_backward(dout: Array, x: Array, *, low: float, high: float) -> Array:
    """Return dx, the gradient of `clip`."""
    return _where((x >= low) & (x <= high), dout, 0)


@formula
def silu(x: Array) -> Array:
    """Return x * sigmoid(x), also called swish."""
    return x * sigmoid(x)


@formula
def silu_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `silu`."""
    gate = sigmoid(x)
    return dout * gate * (1 + x * (1 - gate))


@formula
def hard_silu(x: Array) -> Array:
    """Return x * clip(x / 6 + 0.5, 0, 1), also called hard swish."""
    return x * hard_sigmoid(x, slope=1 / 6)


@formula
def hard_silu_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `hard_silu`."""
    return dout * _where(abs(x) < 3, x / 3 + 0.5, x > 0)


def _special_functions(x: Array) -> Any:
    """Import SciPy's or CuPy's special functions. They are slow to import, and few models need them."""
    if hasattr(x, "erfc"):  # a traced formula's stand-in has its own
        return x
    return importlib.import_module("cupyx.scipy.special" if is_on_gpu(x) else "scipy.special")


def _normal_cdf(x: Array) -> Array:
    return 0.5 * _special_functions(x).erfc(-x / math.sqrt(2))


@formula
def gelu(x: Array) -> Array:
    """Return x times the standard normal distribution function of x: the exact form."""
    return x * _normal_cdf(x)


@formula
def gelu_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `gelu`."""
    return dout * (_normal_cdf(x) + x * namespace(x).exp(-0.5 * x * x) / math.sqrt(2 * math.pi))


@formula
def mish(x: Array) -> Array:
    """Return x * tanh(softplus(x))."""
    return x * tanh(softplus(x))


@formula
def mish_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `mish`."""
    gate = tanh(softplus(x))
    return dout * (gate + x * (1 - gate * gate) * sigmoid(x))


@formula
def softplus(x: Array) -> Array:
    """Return log(1 + exp(x))."""
    xp = namespace(x)
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-abs(x)))


@formula
def softplus_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `softplus`."""
    return dout * sigmoid(x)


@formula
def sparse_plus(x: Array) -> Array:
    """Return 0 up to -1, x from 1 on, and (x + 1) ** 2 / 4 between."""
    return _where(x >= 1, x, hard_sigmoid(x, slope=0.5) ** 2)


@formula
def sparse_plus_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `sparse_plus`."""
    return dout * hard_sigmoid(x, slope=0.5)


@formula
def squareplus(x: Array) -> Array:
    """Return (x + sqrt(x ** 2 + 4)) / 2."""
    return (x + namespace(x).sqrt(x * x + 4)) / 2


@formula
def squareplus_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `squareplus`."""
    return dout * (1 + x / namespace(x).sqrt(x * x + 4)) / 2


@formula
def softsign(x: Array) -> Array:
    """Return x / (1 + |x|)."""
    return x / (1 + abs(x))


@formula
def softsign_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `softsign`."""
    return dout / (1 + abs(x)) ** 2


@formula
def shrink(x: Array, *, threshold: float, soft: bool = False) -> Array:
    """Return 0 within `threshold` of zero; elsewhere x, moved `threshold` towards zero if `soft`."""
    return x - clip(x, low=-threshold, high=threshold) if soft else x * (abs(x) > threshold)


@formula
def shrink_backward(dout: Array, x: Array, *, threshold: float) -> Array:
    """Return dx, the gradient of `shrink`."""
    return _where(abs(x) > threshold, dout, 0)


@formula
def exp(x: Array) -> Array:
    """Return e ** x."""
    return namespace(x).exp(x)


@formula
def exp_backward(dout: Array, y: Array) -> Array:
    """Return dx, the gradient of `exp`, from its result `y`."""
    return dout * y


@formula
def absolute(x: Array) -> Array:
    """Return |x|."""
    return abs(x)


@formula
def absolute_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `absolute`."""
    return dout * namespace(x).sign(x)


@formula
def rescale(x: Array, *, scale: float = 1.0, shift: float = 0.0) -> Array:
    """Return scale * x + shift."""
    if is_integer(x):
        scale, shift = scalar_like(x, scale), scalar_like(x, shift)
    return scale * x + shift


@formula
def rescale_backward(dout: Array, *, scale: float = 1.0) -> Array:
    """Return dx, the gradient of `rescale`."""
    return scale * dout


@formula
def power(x: Array, *, exponent: float, scale: float = 1.0, shift: float = 0.0) -> Array:
    """Return (scale * x + shift) ** exponent."""
    base = rescale(x, scale=scale, shift=shift)
    return base ** (scalar_like(base, exponent) if exponent >= 0 else exponent)


@formula
def power_backward(dout: Array, x: Array, *, exponent: float, scale: float = 1.0, shift: float = 0.0) -> Array:
    """Return dx, the gradient of `power`."""
    if exponent * scale == 0:
        return namespace(dout).zeros_like(dout)
    return dout * (exponent * scale) * (scale * x + shift) ** (exponent - 1)


@formula
def log(x: Array) -> Array:
    """Return the natural logarithm."""
    return namespace(x).log(x)


@formula
def log_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `log`."""
    return dout / x


def sin(x: Array) -> Array:
    """Return the sine."""
    return namespace(x).sin(x)


def sin_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `sin`."""
    return dout * cos(x)


def cos(x: Array) -> Array:
    """Return the cosine."""
    return namespace(x).cos(x)


def cos_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `cos`."""
    return -dout * sin(x)


@formula
def erf(x: Array) -> Array:
    """Return the error function."""
    return _special_functions(x).erf(x)


@formula
def erf_backward(dout: Array, x: Array) -> Array:
    """Return dx, the gradient of `erf`."""
    return dout * namespace(x).exp(-x * x) * (2 / math.sqrt(math.pi))
