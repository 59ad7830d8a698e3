"""Losses on ratios, angles and overlaps. Each returns one number, and its backward function returns dx."""

from collections.abc import Sequence

from nnlib.common.arrays import Array, namespace
from nnlib.layers.loss_terms import reduce_terms, reduction_divisor, reshape_target

_EPSILON = 1e-7


def _percent_per_unit(target: Array) -> Array:
    return 100 / namespace(target).maximum(abs(target), _EPSILON)


def mean_absolute_percentage_error(x: Array, target: Array, *, reduction: str = "mean") -> Array:
    """Return the mean of 100 * |x - target| / |target|."""
    target = reshape_target(target, x.shape)
    return reduce_terms(abs(x - target) * _percent_per_unit(target), reduction)


def mean_absolute_percentage_error_backward(dout: Array, x: Array, target: Array, *, reduction: str = "mean") -> Array:
    target = reshape_target(target, x.shape)
    return namespace(x).sign(x - target) * _percent_per_unit(target) * (dout / reduction_divisor(reduction, x))


def _logarithmic_error(x: Array, target: Array) -> Array:
    xp = namespace(x)
    return xp.log1p(xp.maximum(x, _EPSILON)) - xp.log1p(xp.maximum(reshape_target(target, x.shape), _EPSILON))


def mean_squared_logarithmic_error(x: Array, target: Array, *, reduction: str = "mean") -> Array:
    """Return the mean of (log(1 + x) - log(1 + target)) ** 2, with both held above 0."""
    return reduce_terms(_logarithmic_error(x, target) ** 2, reduction)


def mean_squared_logarithmic_error_backward(dout: Array, x: Array, target: Array, *, reduction: str = "mean") -> Array:
    slope = (x >= _EPSILON) / (1 + abs(x))
    return _logarithmic_error(x, target) * slope * (2 * dout / reduction_divisor(reduction, x))


def poisson(x: Array, target: Array, *, reduction: str = "mean") -> Array:
    """Return the mean of x - target * log(x), for rates x and counts `target`."""
    return reduce_terms(x - reshape_target(target, x.shape) * namespace(x).log(x + _EPSILON), reduction)


def poisson_backward(dout: Array, x: Array, target: Array, *, reduction: str = "mean") -> Array:
    return (1 - reshape_target(target, x.shape) / (x + _EPSILON)) * (dout / reduction_divisor(reduction, x))


def _norm(x: Array, axis: int, epsilon: float) -> Array:
    return namespace(x).maximum((x * x).sum(axis, keepdims=True) ** 0.5, epsilon)


def _direction(x: Array, axis: int, epsilon: float) -> Array:
    return x / _norm(x, axis, epsilon)


def cosine_similarity(
    x: Array, target: Array, *, axis: int = -1, epsilon: float = 1e-7, reduction: str = "mean"
) -> Array:
    """Return minus the cosine between x and `target` along `axis`. No norm counts as less than `epsilon`."""
    products = _direction(x, axis, epsilon) * _direction(reshape_target(target, x.shape), axis, epsilon)
    return reduce_terms(-products.sum(axis, keepdims=True), reduction)


def cosine_similarity_backward(
    dout: Array, x: Array, target: Array, *, axis: int = -1, epsilon: float = 1e-7, reduction: str = "mean"
) -> Array:
    norm = _norm(x, axis, epsilon)
    own = x / norm
    wanted = _direction(reshape_target(target, x.shape), axis, epsilon)
    cosine = (own * wanted).sum(axis, keepdims=True)
    return (own * cosine * (norm > epsilon) - wanted) / norm * (dout / reduction_divisor(reduction, norm))


def _overlap(x: Array, target: Array, alpha: float, beta: float, axes: Sequence[int] | None) -> tuple[Array, Array]:
    """Return the true positives, and their sum with the weighted false positives and false negatives."""
    along = None if axes is None else tuple(axes)
    hits, predicted, actual = (each.sum(along, keepdims=True) for each in (x * target, x, target))
    return hits, hits + alpha * (predicted - hits) + beta * (actual - hits)


def tversky(
    x: Array,
    target: Array,
    *,
    alpha: float = 0.5,
    beta: float = 0.5,
    axes: Sequence[int] | None = None,
    epsilon: float = _EPSILON,
    reduction: str = "mean",
) -> Array:
    """Return 1 - TP / (TP + alpha * FP + beta * FN + epsilon), counted along `axes`, or over the whole batch."""
    hits, total = _overlap(x, reshape_target(target, x.shape), alpha, beta, axes)
    return reduce_terms(1 - hits / (total + epsilon), reduction)


def tversky_backward(
    dout: Array,
    x: Array,
    target: Array,
    *,
    alpha: float = 0.5,
    beta: float = 0.5,
    axes: Sequence[int] | None = None,
    epsilon: float = _EPSILON,
    reduction: str = "mean",
) -> Array:
    target = reshape_target(target, x.shape)
    hits, total = _overlap(x, target, alpha, beta, axes)
    total = total + epsilon
    dtotal = (1 - alpha - beta) * target + alpha
    return (hits / total * dtotal - target) / total * (dout / reduction_divisor(reduction, hits))


def dice(x: Array, target: Array, *, axes: Sequence[int] | None = None, reduction: str = "mean") -> Array:
    """Return 1 - 2 * TP / (sum(x) + sum(target) + 1e-7), counted along `axes`, or over the whole batch."""
    return tversky(x, target, axes=axes, epsilon=_EPSILON / 2, reduction=reduction)


def dice_backward(
    dout: Array, x: Array, target: Array, *, axes: Sequence[int] | None = None, reduction: str = "mean"
) -> Array:
    return tversky_backward(dout, x, target, axes=axes, epsilon=_EPSILON / 2, reduction=reduction)
