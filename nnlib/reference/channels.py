"""Per-channel sums and affine maps on channels-last arrays: the steps of batch normalisation."""

from nnlib.common.arrays import Array
from nnlib.common.dispatch import tunable
from nnlib.reference.sums import mean_over, sum_over


def _leading_axes(x: Array) -> tuple[int, ...]:
    return tuple(range(x.ndim - 1))


def sums(x: Array) -> Array:
    """Sum over all axes but the last: (C,)."""
    return sum_over(x, _leading_axes(x)).ravel()


@tunable
def moments(x: Array) -> tuple[Array, Array]:
    """Return the mean and the uncorrected variance."""
    center = mean_over(x, _leading_axes(x))
    return center.ravel(), mean_over((x - center) ** 2, _leading_axes(x)).ravel()


@tunable
def sums_and_products(dy: Array, x: Array, center: Array) -> tuple[Array, Array]:
    """Return the sums of dy and of dy * (x - center)."""
    return sum_over(dy, _leading_axes(dy)).ravel(), sum_over(dy * (x - center), _leading_axes(dy)).ravel()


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
