"""Layers that turn all cells along some axes into one. With `keepdims` those axes stay, with size 1."""

import math

from numpy.lib.array_utils import normalize_axis_tuple

from nnlib.common.arrays import Array, mean, namespace, total
from nnlib.common.errors import check_choice
from nnlib.layers.distributions import Axes

__all__ = ["reduce", "reduce_backward"]

KINDS = ("sum", "mean", "max", "min", "prod")


def reduce(x: Array, *, kind: str, axis: Axes = -1, keepdims: bool = False) -> Array:
    """Take the "sum", "mean", "max", "min" or "prod"."""
    check_choice("kind", kind, KINDS)
    axes = normalize_axis_tuple(axis, x.ndim)
    y = total(x, axes) if kind == "sum" else mean(x, axes) if kind == "mean" else getattr(x, kind)(axes, keepdims=True)
    return y if keepdims else y.squeeze(axes)


def reduce_backward(dout: Array, x: Array, y: Array, *, kind: str, axis: Axes = -1) -> Array:
    """Return dx. Equal extremes split the gradient."""
    check_choice("kind", kind, KINDS)
    xp, axes = namespace(x), normalize_axis_tuple(axis, x.ndim)
    dy, y = (a.reshape([1 if i in axes else size for i, size in enumerate(x.shape)]) for a in (dout, y))
    if kind in ("sum", "mean"):
        return xp.broadcast_to(dy if kind == "sum" else dy / math.prod(x.shape[i] for i in axes), x.shape)
    if kind == "prod":  # each cell gets the product of the others, which a zero among them makes zero
        factors, zeros = xp.where(x == 0, 1, x), (x == 0).astype(x.dtype)
        return dy * xp.where(total(zeros, axes) > zeros, 0, factors.prod(axes, keepdims=True) / factors)
    wins = (x == y).astype(x.dtype)
    return wins * (dy / xp.maximum(total(wins, axes), 1))
