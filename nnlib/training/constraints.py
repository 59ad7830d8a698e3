"""Constraints, which bring a parameter back within bounds after each step. A norm is taken along `axes`."""

from collections.abc import Callable, Sequence

from nnlib.common.arrays import Array, namespace

_EPSILON = 1e-7


def _norms(w: Array, axes: Sequence[int]) -> Array:
    return (w * w).sum(tuple(axes), keepdims=True) ** 0.5


def non_negative(w: Array) -> Array:
    return namespace(w).maximum(w, 0)


def max_norm(w: Array, *, axes: Sequence[int], high: float = 2.0) -> Array:
    return min_max_norm(w, axes=axes, high=high)


def min_max_norm(w: Array, *, axes: Sequence[int], low: float = 0.0, high: float = 1.0, rate: float = 1.0) -> Array:
    """Move each norm a share `rate` of the way into the range."""
    norms = _norms(w, axes)
    wanted = rate * namespace(w).clip(norms, low, high) + (1 - rate) * norms
    return w * (wanted / (norms + _EPSILON))


def unit_norm(w: Array, *, axes: Sequence[int]) -> Array:
    return w / (_norms(w, axes) + _EPSILON)


CONSTRAINTS: dict[str, Callable[..., Array]] = {
    "non_negative": non_negative,
    "max_norm": max_norm,
    "min_max_norm": min_max_norm,
    "unit_norm": unit_norm,
}
