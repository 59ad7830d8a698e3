"""Copying kernels: making an array contiguous, padding it, joining several, and filling one piece by piece."""

from nnlib.common.arrays import Array, ArrayShape, axis_back, has_channels_last, namespace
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


@tunable
def allocate(like: Array, shape: ArrayShape) -> Array:
    """Return an uninitialised array in row-major order, of the type and on the device of `like`."""
    return namespace(like).empty(shape, like.dtype)


def allocate_joined(parts: tuple[Array, ...], shape: ArrayShape) -> Array:
    """Return room for the parts, with the channels last in memory if one of them has them so."""
    if any(map(has_channels_last, parts)):
        return axis_back(allocate(parts[0], (shape[0], *shape[2:], shape[1])), 1)
    return allocate(parts[0], shape)


@tunable
def assign(target: Array, source: Array) -> Array:
    """Copy `source` into the view `target`, which has its shape, and return that."""
    target[...] = source
    return target


def slice_axis(x: Array, axis: int, start: int, size: int) -> Array:
    return x[(slice(None),) * (axis % x.ndim) + (slice(start, start + size),)]
