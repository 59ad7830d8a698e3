"""Normalisation layers: batch, layer, local response and L2."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from numpy.lib.array_utils import normalize_axis_tuple

from nnlib.common.arrays import Array, axis_back, axis_last, namespace
from nnlib.layers.arithmetic import scale, scale_backward, shift
from nnlib.layers.distributions import Axes, along_rows
from nnlib.reference import channels, local_response
from nnlib.reference.formulas import formula
from nnlib.reference.sums import sum_over, sum_to_aligned

__all__ = [
    "batch_norm", "batch_norm_backward", "l2_normalize", "l2_normalize_backward", "layer_norm", "layer_norm_backward",
    "lrn", "lrn_backward", "standardize", "standardize_backward",
]  # fmt: skip


class PendingUpdate(NamedTuple):
    """Which stored statistics training moves, and how."""

    stored: tuple[Array, Array, Array | None]
    """The moving mean, the moving variance and the count."""
    momentum: float
    corrections: Sequence[float]
    offset: float
    forgets_start: bool


class Statistics(NamedTuple):
    """What a batch normalisation used, per channel."""

    mean: Array
    variance: Array
    inverse_deviation: Array
    from_batch: bool
    cells: int
    """The values in each channel."""
    averaging: PendingUpdate | None = None


def stored_statistics(moving_mean: Array, moving_variance: Array, count: Array | None) -> tuple[Array, Array]:
    """Return the moving mean and variance. With `count` they are stored as sums, and are divided by it."""
    if count is None:
        return moving_mean, moving_variance
    factor = (count != 0) / namespace(count).where(count != 0, count, 1)
    return moving_mean * factor, moving_variance * factor


def _as_vector(values: Array) -> Array:
    """Flatten an array of one value for each channel, such as (C,) or (C, 1, 1)."""
    if values.ndim > 1 and values.size != len(values):
        raise ValueError(f"batch normalisation takes one value for each channel, not an array of shape {values.shape}")
    return values.reshape(-1)


def batch_norm(
    x: Array,
    moving_mean: Array,
    moving_variance: Array,
    gamma: Array | None = None,
    beta: Array | None = None,
    count: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 0.001,
    momentum: float | None = None,
    corrections: Sequence[float] = (),
    offset: float = 0.0,
    forgets_start: bool = False,
    training: bool = False,
) -> tuple[Array, Statistics]:
    """Return gamma * (x - mean) / sqrt(variance + epsilon) + beta, and the statistics used. Vectors: (C,).

    With `training` those are the batch's own mean and uncorrected variance. With `count`, of shape (1,), the moving
    statistics are sums over that many batches, and stand for zero if it is zero.

    `momentum` and the options after it say how `update_statistics` then moves the stored ones; see `update_averages`.
    """
    x = axis_last(x, axis)
    mean, variance = channels.moments(x) if training else stored_statistics(moving_mean, moving_variance, count)
    xp = namespace(x)
    mean, variance = _as_vector(mean), _as_vector(variance)
    inverse_deviation = 1 / xp.sqrt(variance + epsilon)
    gain = inverse_deviation if gamma is None else inverse_deviation * _as_vector(gamma)
    y = channels.affine(x, mean, gain, None if beta is None else _as_vector(beta))
    y = y.astype(xp.result_type(x, mean), copy=False)
    averaging = None
    if training and momentum is not None:
        averaging = PendingUpdate((moving_mean, moving_variance, count), momentum, corrections, offset, forgets_start)
    return axis_back(y, axis), Statistics(mean, variance, inverse_deviation, training, x.size // mean.size, averaging)


def batch_norm_backward(
    dout: Array, x: Array, stats: Statistics, gamma: Array | None = None, beta: Array | None = None, *, axis: int = -1
) -> tuple[Array, Array | None, Array | None]:
    """Return the gradients of `batch_norm`: (dx, dgamma, dbeta)."""
    dy, x = axis_last(dout, axis), axis_last(x, axis)
    dbeta, products = channels.sums_and_products(dy, x, stats.mean)
    dgamma = products * stats.inverse_deviation
    gain = stats.inverse_deviation if gamma is None else stats.inverse_deviation * _as_vector(gamma)
    if stats.from_batch:
        factor = gain / -stats.cells
        dx = channels.affine(x, stats.mean, factor * dgamma * stats.inverse_deviation, factor * dbeta, dy, gain)
    else:
        dx = channels.affine(dy, None, gain, None)
    return axis_back(dx, axis), None if gamma is None else dgamma, None if beta is None else dbeta


def lrn(
    x: Array, *, size: int = 5, alpha: float = 1.0, beta: float = 0.75, k: float = 1.0, within_channel: bool = False
) -> Array:
    """Return x * (k + alpha * m) ** -beta. x: (N, C, ...spatial).

    m is the mean of x ** 2 over `size` (odd) neighbouring channels, or `size` cells along each spatial axis.
    """
    return axis_back(local_response.normalize(axis_last(x, 1), size, alpha, beta, k, within_channel), 1)


def lrn_backward(
    dout: Array,
    x: Array,
    *,
    size: int = 5,
    alpha: float = 1.0,
    beta: float = 0.75,
    k: float = 1.0,
    within_channel: bool = False,
) -> Array:
    """Return dx, the gradient of `lrn`."""
    x = axis_last(x, 1)
    base = k + alpha * local_response.neighbourhood_mean(x * x, size, within_channel)
    direct = axis_last(dout, 1) * base**-beta
    dneighbours = local_response.neighbourhood_mean(direct * x / base, size, within_channel)
    return axis_back(direct - 2 * alpha * beta * x * dneighbours, 1)


def l2_normalize(x: Array, *, axis: int = -1, epsilon: float = 1e-12) -> Array:
    """Return x / sqrt(max(sum of squares along `axis`, epsilon))."""
    xp = namespace(x)
    return x / xp.sqrt(xp.maximum(sum_over(x * x, (axis,)), epsilon))


def l2_normalize_backward(dout: Array, x: Array, *, axis: int = -1, epsilon: float = 1e-12) -> Array:
    """Return dx, the gradient of `l2_normalize`."""
    xp = namespace(x)
    squares = sum_over(x * x, (axis,))
    bounded = xp.maximum(squares, epsilon)
    return (dout - x * (squares >= epsilon) * sum_over(dout * x, (axis,)) / bounded) / xp.sqrt(bounded)


def _count_cells(x: Array, axis: Axes) -> int:
    return math.prod(x.shape[each] for each in normalize_axis_tuple(axis, x.ndim))


def _center(x: Array, cells: int, epsilon: float) -> tuple[Array, Array]:
    """Return each row less its mean, and 1 / its deviation."""
    centered = x - sum_over(x, (-1,)) / cells
    return centered, 1 / namespace(x).sqrt(sum_over(centered * centered, (-1,)) / cells + epsilon)


def standardize(x: Array, *, axis: Axes = -1, epsilon: float = 0.001) -> Array:
    """Return (x - mean) / sqrt(variance + epsilon), by the mean and uncorrected variance along `axis`."""
    return along_rows(_standardize, axis, x, cells=_count_cells(x, axis), epsilon=epsilon)


@formula
def _standardize(x: Array, *, cells: int, epsilon: float) -> Array:
    centered, inverse_deviation = _center(x, cells, epsilon)
    return centered * inverse_deviation


def standardize_backward(dout: Array, x: Array, *, axis: Axes = -1, epsilon: float = 0.001) -> Array:
    """Return dx, the gradient of `standardize`."""
    return along_rows(_standardize_backward, axis, dout, x, cells=_count_cells(x, axis), epsilon=epsilon)


@formula
def _standardize_backward(dout: Array, x: Array, *, cells: int, epsilon: float) -> Array:
    centered, inverse_deviation = _center(x, cells, epsilon)
    y = centered * inverse_deviation
    return (dout - sum_over(dout, (-1,)) / cells - y * (sum_over(dout * y, (-1,)) / cells)) * inverse_deviation


def layer_norm(
    x: Array, gamma: Array | None = None, beta: Array | None = None, *, axis: Axes = -1, epsilon: float = 0.001
) -> Array:
    """Return gamma * standardize(x) + beta. `axis` is one axis or a run of them; gamma and beta have their sizes."""
    first = min(normalize_axis_tuple(axis, x.ndim))
    if first == x.ndim - 1 and gamma is not None and beta is not None:
        return _layer_norm(x, gamma, beta, cells=x.shape[-1], epsilon=epsilon)
    y = standardize(x, axis=axis, epsilon=epsilon)
    if gamma is not None:
        return scale(y, gamma, beta, axis=first)
    return y if beta is None else shift(y, beta, axis=first)


@formula
def _layer_norm(x: Array, gamma: Array, beta: Array, *, cells: int, epsilon: float) -> Array:
    return _standardize(x, cells=cells, epsilon=epsilon) * gamma + beta


def layer_norm_backward(
    dout: Array,
    x: Array,
    gamma: Array | None = None,
    beta: Array | None = None,
    *,
    axis: Axes = -1,
    epsilon: float = 0.001,
) -> tuple[Array, Array | None, Array | None]:
    """Return the gradients of `layer_norm`: (dx, dgamma, dbeta)."""
    first = min(normalize_axis_tuple(axis, x.ndim))
    if gamma is None:
        dy = dout
        dgamma = None
        dbeta = None if beta is None else sum_to_aligned(dout, beta, first)
    else:
        dy, dgamma, dbeta = scale_backward(dout, standardize(x, axis=axis, epsilon=epsilon), gamma, beta, axis=first)
    return standardize_backward(dy, x, axis=axis, epsilon=epsilon), dgamma, dbeta
