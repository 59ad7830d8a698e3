"""Layers that read a size which is known only at run time, such as the batch's or a sequence's length."""

from nnlib.common.arrays import Array, namespace
from nnlib.reference.sums import sum_over

__all__ = ["arange", "axis_size", "broadcast_like", "broadcast_like_backward", "unflatten_like"]


def axis_size(like: Array, *, axis: int) -> Array:
    """Return the size of `axis` as an integer array of no axes."""
    return namespace(like).asarray(like.shape[axis], "int64")


def arange(limit: Array) -> Array:
    """Return the integers from 0 on that are below `limit`, or below its largest value if it has several."""
    return namespace(limit).arange(int(limit.max()), dtype="int64")


def broadcast_like(x: Array, like: Array, *, axis: int = 0, like_axis: int = 0) -> Array:
    """Repeat `x` along `axis`, which has size 1, as often as `like` is long on `like_axis`."""
    shape = list(x.shape)
    shape[axis] = like.shape[like_axis]
    return namespace(x).broadcast_to(x, shape).copy()


def broadcast_like_backward(dout: Array, *, axis: int = 0) -> Array:
    """Return dx, the gradient of `broadcast_like`."""
    return sum_over(dout, (axis,))


def unflatten_like(x: Array, like: Array, *, axis: int = 0, like_axis: int = 0) -> Array:
    """Split `axis` in two, of which the first is as long as `like` is on `like_axis`."""
    return x.reshape(*x.shape[:axis], like.shape[like_axis], -1, *x.shape[axis:][1:])
