"""Functions that turn scores into a distribution along an axis. Each backward function returns dx."""

import math
from collections.abc import Callable

from numpy.lib.array_utils import normalize_axis_tuple

from nnlib.common.arrays import Array, namespace
from nnlib.reference import copying
from nnlib.reference.formulas import formula

__all__ = ["log_softmax", "log_softmax_backward", "softmax", "softmax_backward", "sparsemax", "sparsemax_backward"]

Axes = int | tuple[int, ...]


def along_rows(function: Callable[..., Array], axis: Axes | None, *arrays: Array, **options: float) -> Array:
    """Apply a formula that works along the last axis to arrays that broadcast, along `axis`. None is all axes."""
    if len({getattr(x, "shape", ()) for x in arrays}) > 1:
        arrays = tuple(namespace(arrays[0]).broadcast_arrays(*arrays))
    if axis == -1:
        return function(*arrays, **options)
    shape = arrays[0].shape
    rank = arrays[0].ndim
    axes = range(rank) if axis is None else sorted(normalize_axis_tuple(axis, rank))
    others = [other for other in range(rank) if other not in axes]
    order = [*others, *axes]
    length = math.prod(shape[each] for each in axes)
    moved = [copying.contiguous(x.transpose(order)) for x in arrays]
    rows = function(*(x.reshape(*x.shape[: len(others)], length) for x in moved), **options)
    return rows.reshape(moved[0].shape).transpose([order.index(each) for each in range(rank)])


def softmax(x: Array, *, axis: Axes = -1) -> Array:
    """Return exp(x) divided by its sum along `axis`."""
    return along_rows(_softmax, axis, x)


@formula
def _softmax(x: Array) -> Array:
    exponentials = namespace(x).exp(x - x.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def softmax_backward(dout: Array, y: Array, *, axis: Axes = -1) -> Array:
    """Return dx, the gradient of `softmax`, from its result `y`."""
    return along_rows(_softmax_backward, axis, dout, y)


@formula
def _softmax_backward(dout: Array, y: Array) -> Array:
    return y * (dout - (dout * y).sum(axis=-1, keepdims=True))


def log_softmax(x: Array, *, axis: Axes = -1) -> Array:
    """Return log(softmax(x))."""
    return along_rows(_log_softmax, axis, x)


@formula
def _log_softmax(x: Array) -> Array:
    xp = namespace(x)
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=-1, keepdims=True))


def log_softmax_backward(dout: Array, y: Array, *, axis: Axes = -1) -> Array:
    """Return dx, the gradient of `log_softmax`, from its result `y`."""
    return along_rows(_log_softmax_backward, axis, dout, y)


@formula
def _log_softmax_backward(dout: Array, y: Array) -> Array:
    return dout - namespace(y).exp(y) * dout.sum(axis=-1, keepdims=True)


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
