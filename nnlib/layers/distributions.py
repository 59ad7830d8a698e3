"""Functions that turn scores into a distribution along an axis. Each backward function returns dx."""

from nnlib.common.arrays import Array, namespace

__all__ = ["log_softmax", "log_softmax_backward", "softmax", "softmax_backward", "sparsemax", "sparsemax_backward"]

Axes = int | tuple[int, ...]


def softmax(x: Array, *, axis: Axes = -1) -> Array:
    """Return exp(x) divided by its sum along `axis`."""
    exponentials = namespace(x).exp(x - x.max(axis=axis, keepdims=True))
    return exponentials / exponentials.sum(axis=axis, keepdims=True)


def softmax_backward(dout: Array, y: Array, *, axis: Axes = -1) -> Array:
    """Return dx, the gradient of `softmax`, from its result `y`."""
    return y * (dout - (dout * y).sum(axis=axis, keepdims=True))


def log_softmax(x: Array, *, axis: Axes = -1) -> Array:
    """Return log(softmax(x))."""
    xp = namespace(x)
    shifted = x - x.max(axis=axis, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=axis, keepdims=True))


def log_softmax_backward(dout: Array, y: Array, *, axis: Axes = -1) -> Array:
    """Return dx, the gradient of `log_softmax`, from its result `y`."""
    return dout - namespace(y).exp(y) * dout.sum(axis=axis, keepdims=True)


def sparsemax(x: Array) -> Array:
    """Return the nearest probability vector along the last axis."""
    xp = namespace(x)
    descending = -xp.sort(-x, axis=-1)
    cutoffs = (descending.cumsum(axis=-1) - 1) / xp.arange(1, x.shape[-1] + 1, dtype=x.dtype)
    return xp.maximum(x - cutoffs.max(axis=-1, keepdims=True), 0)


def sparsemax_backward(dout: Array, y: Array) -> Array:
    """Return dx, the gradient of `sparsemax`, from its result `y`."""
    support = (y > 0).astype(y.dtype)
    return support * (dout - (dout * support).sum(axis=-1, keepdims=True) / support.sum(axis=-1, keepdims=True))
