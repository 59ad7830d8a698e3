"""Losses that measure a distance or a margin. Each returns one number, and its backward function returns dx."""

from nnlib.common.arrays import Array, namespace
from nnlib.layers.loss_terms import class_indices, divisor, flat_like, one_hot, reduced

__all__ = [
    "class_hinge", "class_hinge_backward", "contrastive_loss", "contrastive_loss_backward", "euclidean_loss",
    "euclidean_loss_backward",
]  # fmt: skip


def _error(x: Array, target: Array) -> Array:
    return x - flat_like(target, x.shape)


def mean_squared_error(x: Array, target: Array, *, reduction: str = "mean") -> Array:
    return reduced(_error(x, target) ** 2, reduction)


def mean_squared_error_backward(dout: Array, x: Array, target: Array, *, reduction: str = "mean") -> Array:
    return _error(x, target) * (2 * dout / divisor(reduction, x))


def mean_absolute_error(x: Array, target: Array, *, reduction: str = "mean") -> Array:
    return reduced(abs(_error(x, target)), reduction)


def mean_absolute_error_backward(dout: Array, x: Array, target: Array, *, reduction: str = "mean") -> Array:
    return namespace(x).sign(_error(x, target)) * (dout / divisor(reduction, x))


def huber(x: Array, target: Array, *, delta: float = 1.0, reduction: str = "mean") -> Array:
    """Half the squared error up to `delta`, and a straight line from there."""
    distance = abs(_error(x, target))
    near = namespace(x).minimum(distance, delta)
    return reduced(near * (distance - near / 2), reduction)


def huber_backward(dout: Array, x: Array, target: Array, *, delta: float = 1.0, reduction: str = "mean") -> Array:
    return namespace(x).clip(_error(x, target), -delta, delta) * (dout / divisor(reduction, x))


def euclidean_loss(x: Array, target: Array) -> Array:
    """Return the sum of the squared errors over twice the batch size."""
    return reduced(_error(x, target) ** 2 / 2, "batch")


def euclidean_loss_backward(dout: Array, x: Array, target: Array) -> tuple[Array, Array]:
    """Return (dx, dtarget)."""
    dx = _error(x, target) * (dout / len(x))
    return dx, -dx.reshape(target.shape)


def _signs(target: Array, x: Array, zero_is_negative: bool) -> Array:
    target = flat_like(target, x.shape)
    return 2 * target - 1 if zero_is_negative and ((target == 0) | (target == 1)).all() else target


def _shortfall(x: Array, signs: Array) -> Array:
    return namespace(x).maximum(1 - signs * x, 0)


def _shortfall_backward(x: Array, signs: Array, squared: bool) -> Array:
    return -signs * (2 * _shortfall(x, signs) if squared else _shortfall(x, signs) > 0)


def hinge(
    x: Array, target: Array, *, squared: bool = False, zero_is_negative: bool = True, reduction: str = "mean"
) -> Array:
    """Return max(1 - target * x, 0). With `zero_is_negative`, in a batch of only zeros and ones, 0 stands for -1."""
    return reduced(_shortfall(x, _signs(target, x, zero_is_negative)) ** (1 + squared), reduction)


def hinge_backward(
    dout: Array,
    x: Array,
    target: Array,
    *,
    squared: bool = False,
    zero_is_negative: bool = True,
    reduction: str = "mean",
) -> Array:
    return _shortfall_backward(x, _signs(target, x, zero_is_negative), squared) * (dout / divisor(reduction, x))


def _class_signs(x: Array, labels: Array) -> Array:
    return one_hot(labels, x.reshape(len(x), -1), 1)[0].reshape(x.shape).astype(x.dtype) * 2 - 1


def class_hinge(x: Array, labels: Array, *, squared: bool = False) -> Array:
    """Return the hinge loss of each class against all others, summed over the classes. A label per sample."""
    return reduced(_shortfall(x, _class_signs(x, labels)) ** (1 + squared), "batch")


def class_hinge_backward(dout: Array, x: Array, labels: Array, *, squared: bool = False) -> Array:
    return _shortfall_backward(x, _class_signs(x, labels), squared) * (dout / len(x))


def _pairs(a: Array, b: Array, similar: Array) -> tuple[Array, Array, Array]:
    difference = _error(a, b).reshape(len(a), -1)
    return difference, (difference**2).sum(1, keepdims=True), class_indices(flat_like(similar, (len(a), 1)), 2)[0] == 1


def contrastive_loss(a: Array, b: Array, similar: Array, *, margin: float = 1.0, legacy: bool = False) -> Array:
    """Return half the mean of d ** 2 for similar pairs at distance d, and of max(margin - d, 0) ** 2 for the others.

    With `legacy` the latter is max(margin - d ** 2, 0).
    """
    xp, (_, squares, alike) = namespace(a), _pairs(a, b, similar)
    apart = xp.maximum(margin - squares, 0) if legacy else xp.maximum(margin - xp.sqrt(squares), 0) ** 2
    return reduced(xp.where(alike, squares, apart) / 2, "batch")


def contrastive_loss_backward(
    dout: Array, a: Array, b: Array, similar: Array, *, margin: float = 1.0, legacy: bool = False
) -> tuple[Array, Array]:
    """Return (da, db). As in Caffe, 1e-4 is added to the distance that divides."""
    xp, (difference, squares, alike) = namespace(a), _pairs(a, b, similar)
    distance = xp.sqrt(squares)
    push = (squares < margin).astype(a.dtype) if legacy else xp.maximum(margin - distance, 0) / (distance + 1e-4)
    da = difference * xp.where(alike, 1, -push) * (dout / len(a))
    return da.reshape(a.shape), -da.reshape(b.shape)


def penalty(x: Array, *, l1: float = 0.0, l2: float = 0.0, linear: float = 0.0, reduction: str = "sum") -> Array:
    """Return l1 * abs(x) + l2 * x ** 2 + linear * x."""
    return reduced(namespace(x).atleast_1d(l1 * abs(x) + l2 * x * x + linear * x), reduction)


def penalty_backward(
    dout: Array, x: Array, *, l1: float = 0.0, l2: float = 0.0, linear: float = 0.0, reduction: str = "sum"
) -> Array:
    xp = namespace(x)
    return (l1 * xp.sign(x) + 2 * l2 * x + linear) * (dout / divisor(reduction, xp.atleast_1d(x)))
