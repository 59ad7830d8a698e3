"""Losses that measure a distance or a margin. Each returns one number, and its backward function returns dx."""

from nnlib.common.arrays import Array, namespace
from nnlib.layers.loss_terms import (
    class_indices,
    mark_labels,
    reduce_terms,
    reduction_divisor,
    reshape_target,
)

__all__ = [
    "class_hinge", "class_hinge_backward", "contrastive_loss", "contrastive_loss_backward", "euclidean_loss",
    "euclidean_loss_backward",
]  # fmt: skip


def _error(x: Array, target: Array) -> Array:
    return x - reshape_target(target, x.shape)


def mean_squared_error(x: Array, target: Array, *, reduction: str = "mean") -> Array:
    """Return the mean of (x - target) ** 2, or another `reduction` of it."""
    return reduce_terms(_error(x, target) ** 2, reduction)


def mean_squared_error_backward(dout: Array, x: Array, target: Array, *, reduction: str = "mean") -> Array:
    """Return dx, the gradient of `mean_squared_error`."""
    return _error(x, target) * (2 * dout / reduction_divisor(reduction, x))


def mean_absolute_error(x: Array, target: Array, *, reduction: str = "mean") -> Array:
    """Return the mean of |x - target|, or another `reduction` of it."""
    return reduce_terms(abs(_error(x, target)), reduction)


def mean_absolute_error_backward(dout: Array, x: Array, target: Array, *, reduction: str = "mean") -> Array:
    """Return dx, the gradient of `mean_absolute_error`."""
    return namespace(x).sign(_error(x, target)) * (dout / reduction_divisor(reduction, x))


def huber(x: Array, target: Array, *, delta: float = 1.0, reduction: str = "mean") -> Array:
    """Return the Huber loss: half the squared error up to `delta`, and linear from there."""
    distance = abs(_error(x, target))
    quadratic_part = namespace(x).minimum(distance, delta)
    return reduce_terms(quadratic_part * (distance - quadratic_part / 2), reduction)


def huber_backward(dout: Array, x: Array, target: Array, *, delta: float = 1.0, reduction: str = "mean") -> Array:
    """Return dx, the gradient of `huber`."""
    return namespace(x).clip(_error(x, target), -delta, delta) * (dout / reduction_divisor(reduction, x))


def log_cosh(x: Array, target: Array, *, reduction: str = "mean") -> Array:
    """Return the mean of log(cosh(x - target))."""
    distance = abs(_error(x, target))
    xp = namespace(x)
    return reduce_terms(distance + xp.log1p(xp.expm1(-2 * distance) / 2), reduction)


def log_cosh_backward(dout: Array, x: Array, target: Array, *, reduction: str = "mean") -> Array:
    """Return dx, the gradient of `log_cosh`."""
    return namespace(x).tanh(_error(x, target)) * (dout / reduction_divisor(reduction, x))


def euclidean_loss(x: Array, target: Array) -> Array:
    """Return the sum of the squared errors over twice the batch size."""
    return reduce_terms(_error(x, target) ** 2 / 2, "batch")


def euclidean_loss_backward(dout: Array, x: Array, target: Array) -> tuple[Array, Array]:
    """Return the gradients of `euclidean_loss`: (dx, dtarget)."""
    dx = _error(x, target) * (dout / len(x))
    return dx, -dx.reshape(target.shape)


def _target_signs(target: Array, x: Array, zero_is_negative: bool) -> Array:
    target = reshape_target(target, x.shape)
    return 2 * target - 1 if zero_is_negative and ((target == 0) | (target == 1)).all() else target


def _hinge_terms(x: Array, signs: Array) -> Array:
    return namespace(x).maximum(1 - signs * x, 0)


def _hinge_terms_backward(x: Array, signs: Array, squared: bool) -> Array:
    return -signs * (2 * _hinge_terms(x, signs) if squared else _hinge_terms(x, signs) > 0)


def hinge(
    x: Array, target: Array, *, squared: bool = False, zero_is_negative: bool = True, reduction: str = "mean"
) -> Array:
    """Return max(1 - target * x, 0). With `zero_is_negative`, in a batch of only zeros and ones, 0 stands for -1."""
    return reduce_terms(_hinge_terms(x, _target_signs(target, x, zero_is_negative)) ** (2 if squared else 1), reduction)


def hinge_backward(
    dout: Array,
    x: Array,
    target: Array,
    *,
    squared: bool = False,
    zero_is_negative: bool = True,
    reduction: str = "mean",
) -> Array:
    """Return dx, the gradient of `hinge`."""
    signs = _target_signs(target, x, zero_is_negative)
    return _hinge_terms_backward(x, signs, squared) * (dout / reduction_divisor(reduction, x))


def _class_signs(x: Array, labels: Array) -> Array:
    return mark_labels(labels, x).astype(x.dtype) * 2 - 1


def class_hinge(x: Array, labels: Array, *, squared: bool = False) -> Array:
    """Return the hinge loss of each class against all others, summed over the classes. A label per sample."""
    return reduce_terms(_hinge_terms(x, _class_signs(x, labels)) ** (2 if squared else 1), "batch")


def class_hinge_backward(dout: Array, x: Array, labels: Array, *, squared: bool = False) -> Array:
    """Return dx, the gradient of `class_hinge`."""
    return _hinge_terms_backward(x, _class_signs(x, labels), squared) * (dout / len(x))


def _compare_pairs(a: Array, b: Array, similar: Array) -> tuple[Array, Array, Array]:
    difference = _error(a, b).reshape(len(a), -1)
    squared_distances = (difference**2).sum(1, keepdims=True)
    labels, _ = class_indices(reshape_target(similar, (len(a), 1)), 2)
    return difference, squared_distances, labels == 1


def contrastive_loss(a: Array, b: Array, similar: Array, *, margin: float = 1.0, legacy: bool = False) -> Array:
    """Return half the mean of d ** 2 for similar pairs at distance d, and of max(margin - d, 0) ** 2 for the others.

    With `legacy` the latter is max(margin - d ** 2, 0).
    """
    xp = namespace(a)
    _, squares, is_similar = _compare_pairs(a, b, similar)
    dissimilar_loss = xp.maximum(margin - squares, 0) if legacy else xp.maximum(margin - xp.sqrt(squares), 0) ** 2
    return reduce_terms(xp.where(is_similar, squares, dissimilar_loss) / 2, "batch")


def contrastive_loss_backward(
    dout: Array, a: Array, b: Array, similar: Array, *, margin: float = 1.0, legacy: bool = False
) -> tuple[Array, Array]:
    """Return the gradients of `contrastive_loss`: (da, db). As in Caffe, 1e-4 is added to the distance that divides."""
    xp = namespace(a)
    difference, squares, is_similar = _compare_pairs(a, b, similar)
    distance = xp.sqrt(squares)
    if legacy:
        dissimilar_slope = (squares < margin).astype(a.dtype)
    else:
        dissimilar_slope = xp.maximum(margin - distance, 0) / (distance + 1e-4)
    da = difference * xp.where(is_similar, 1, -dissimilar_slope) * (dout / len(a))
    return da.reshape(a.shape), -da.reshape(b.shape)


def penalty(x: Array, *, l1: float = 0.0, l2: float = 0.0, linear: float = 0.0, reduction: str = "sum") -> Array:
    """Return l1 * abs(x) + l2 * x ** 2 + linear * x."""
    return reduce_terms(namespace(x).atleast_1d(l1 * abs(x) + l2 * x * x + linear * x), reduction)


def penalty_backward(
    dout: Array, x: Array, *, l1: float = 0.0, l2: float = 0.0, linear: float = 0.0, reduction: str = "sum"
) -> Array:
    """Return dx, the gradient of `penalty`."""
    xp = namespace(x)
    return (l1 * xp.sign(x) + 2 * l2 * x + linear) * (dout / reduction_divisor(reduction, xp.atleast_1d(x)))
