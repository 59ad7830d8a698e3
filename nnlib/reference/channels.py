"""Sums over all but the last axis, and arithmetic with a vector along it: what batch normalisation is made of."""

from nnlib.common.arrays import Array, mean, total
from nnlib.common.dispatch import tunable


def _rows(x: Array) -> tuple[int, ...]:
    return tuple(range(x.ndim - 1))


@tunable
def sums(x: Array) -> Array:
    return total(x, _rows(x)).ravel()


@tunable
def sample_means(x: Array) -> Array:
    """Return (N, C)."""
    return mean(x, _rows(x)[1:]).reshape(len(x), -1)


@tunable
def moments(x: Array) -> tuple[Array, Array]:
    """Return the mean and the uncorrected variance."""
    center = mean(x, _rows(x))
    return center.ravel(), mean((x - center) ** 2, _rows(x)).ravel()


@tunable
def sums_and_products(dy: Array, x: Array, center: Array) -> tuple[Array, Array]:
    """Return the sums of dy and of dy * (x - center)."""
    return total(dy, _rows(dy)).ravel(), total(dy * (x - center), _rows(dy)).ravel()


@tunable
def affine(
    x: Array,
    center: Array | None,
    gain: Array,
    shift: Array | None,
    other: Array | None = None,
    other_gain: Array | None = None,
) -> Array:
    """Return (x - center) * gain + shift + other * other_gain."""
    y = (x if center is None else x - center) * gain
    y = y if shift is None else y + shift
    return y if other is None else y + other * other_gain
