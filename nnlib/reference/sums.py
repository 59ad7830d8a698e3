"""Sums, means and maxima over some axes, and the sums that undo broadcasting."""

import math
from collections.abc import Callable, Sequence

from nnlib.common.arrays import Array, align_axes
from nnlib.common.dispatch import tunable


def sum_to(gradient: Array, shape: Sequence[int]) -> Array:
    """Undo broadcasting: add up `gradient` over the axes along which `shape` was stretched."""
    if gradient.shape == tuple(shape):
        return gradient
    padded = (1,) * (gradient.ndim - len(shape)) + tuple(shape)
    stretched = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return sum_over(gradient, stretched).reshape(shape)


def sum_to_aligned(gradient: Array, operand: Array, axis: int) -> Array:
    """Undo `align_axes`."""
    return sum_to(gradient, align_axes(operand, gradient, axis).shape).reshape(operand.shape)


def sum_over(x: Array, axes: tuple[int, ...]) -> Array:
    """Sum over `axes` and keep them."""
    return divided_sum(x, axes, 1) if x.dtype.kind == "f" else x.sum(axis=axes, keepdims=True)


def mean_over(x: Array, axes: tuple[int, ...]) -> Array:
    """Average over `axes` and keep them."""
    count = math.prod(x.shape[axis] for axis in axes)
    return divided_sum(x, axes, count) if x.dtype.kind == "f" else sum_over(x, axes) / count


@tunable
def divided_sum(x: Array, axes: tuple[int, ...], divisor: int) -> Array:
    # NumPy adds along outer axes one by one, which in float32 drifts over a large image.
    sums = x.sum(axis=axes, keepdims=True, dtype="float64")
    return (sums if divisor == 1 else sums / divisor).astype(x.dtype)


@tunable
def max_over(x: Array, axes: tuple[int, ...]) -> Array:
    """Take the maximum over `axes` and keep them."""
    return x.max(axis=axes, keepdims=True)


def are_distinct_axes(x: Array, axes: tuple[int, ...]) -> bool:
    are_in_range = all(-x.ndim <= axis < x.ndim for axis in axes)
    return bool(axes) and are_in_range and len({axis % x.ndim for axis in axes}) == len(axes)


def reduce_in_runs(x: Array, axes: tuple[int, ...], reduce_rows: Callable[[Array, int, int, bool], Array]) -> Array:
    """For the tuned kernels: reduce each run of axes that are neighbours in memory, and keep them.

    `reduce_rows(x, samples, rows, is_last)` takes x for (samples, rows, channels), and gives (samples, channels).
    """
    order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
    x = x.transpose(order)
    pending = {order.index(axis % x.ndim) for axis in axes}
    while pending:
        first = last = min(pending)
        while last + 1 < x.ndim and (last + 1 in pending or x.shape[last + 1] == 1):
            last += 1
        pending -= set(range(first, last + 1))
        before, run, after = x.shape[:first], x.shape[first : last + 1], x.shape[last + 1 :]
        x = reduce_rows(x, math.prod(before), math.prod(run), not pending).reshape(*before, *[1] * len(run), *after)
    return x.transpose([order.index(axis) for axis in range(x.ndim)])
