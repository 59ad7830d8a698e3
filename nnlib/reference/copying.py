"""Copying kernels: making an array contiguous, padding it, and joining several."""

from nnlib.common.arrays import Array, namespace
from nnlib.common.dispatch import tunable


@tunable
def contiguous(x: Array) -> Array:
    """Return `x` in row-major order, without a copy if it is in that order already."""
    return namespace(x).ascontiguousarray(x)


@tunable
def zero_pad(x: Array, margins: tuple[tuple[int, int], ...]) -> Array:
    """Surround the spatial axes of (N, ...spatial, C) with zeros. Empty `margins` are none."""
    return namespace(x).pad(x, [(0, 0), *margins, (0, 0)]) if margins else x


@tunable
def join(first: Array, axis: int, *others: Array) -> Array:
    """Concatenate the arrays along `axis`."""
    return namespace(first).concatenate((first, *others), axis=axis)
