"""Running sums, and layers that turn all cells along some axes into one. With `keepdims` those stay, with size 1."""

import math

from numpy.lib.array_utils import normalize_axis_tuple

from nnlib.common.arrays import Array, axis_back, axis_last, namespace
from nnlib.common.errors import check_choice
from nnlib.layers.distributions import Axes
from nnlib.reference.sums import max_over, mean_over, sum_over

__all__ = ["cumsum", "cumsum_backward", "reduce", "reduce_backward"]

KINDS = ("sum", "mean", "max", "min", "prod")


def reduce(x: Array, *, kind: str, axis: Axes = -1, keepdims: bool = False) -> Array:
    """Take the "sum", "mean", "max", "min" or "prod" along `axis`."""
    check_choice("kind", kind, KINDS)
    axes = normalize_axis_tuple(axis, x.ndim)
    if kind == "sum":
        y = sum_over(x, axes)
    elif kind == "mean":
        y = mean_over(x, axes)
    elif kind == "max":
        y = max_over(x, axes)
    else:
        y = getattr(x, kind)(axes, keepdims=True)
    return y if keepdims else y.squeeze(axes)


def reduce_backward(dout: Array, x: Array, y: Array, *, kind: str, axis: Axes = -1) -> Array:
    """Return dx, the gradient of `reduce`. Equal extremes split the gradient."""
    check_choice("kind", kind, KINDS)
    xp = namespace(x)
    axes = normalize_axis_tuple(axis, x.ndim)
    kept_shape = [1 if i in axes else size for i, size in enumerate(x.shape)]
    dy, y = dout.reshape(kept_shape), y.reshape(kept_shape)
    if kind in ("sum", "mean"):
        return xp.broadcast_to(dy if kind == "sum" else dy / math.prod(x.shape[i] for i in axes), x.shape)
    if kind == "prod":  # each cell gets the product of the others, which a zero among them makes zero
        factors = xp.where(x == 0, 1, x)
        zeros = (x == 0).astype(x.dtype)
        return dy * xp.where(sum_over(zeros, axes) > zeros, 0, factors.prod(axes, keepdims=True) / factors)
    wins = (x == y).astype(x.dtype)
    return wins * (dy / xp.maximum(sum_over(wins, axes), 1))


def cumsum(x: Array, *, axis: int = -1, exclusive: bool = False, reverse: bool = False) -> Array:
    """Add up the cells along `axis` so far, from the end with `reverse`. With `exclusive`, a cell's own is left out."""
    xp = namespace(x)
    step = -1 if reverse else 1
    lines = axis_last(x, axis)[..., ::step]
    if exclusive:
        lines = xp.concatenate([xp.zeros_like(lines[..., :1]), lines[..., :-1]], axis=-1)
    return axis_back(lines.cumsum(axis=-1)[..., ::step], axis)


def cumsum_backward(dout: Array, *, axis: int = -1, exclusive: bool = False, reverse: bool = False) -> Array:
    """Return dx, the gradient of `cumsum`."""
    return cumsum(dout, axis=axis, exclusive=exclusive, reverse=not reverse)
