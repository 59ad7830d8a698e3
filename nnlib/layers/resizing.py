"""Resampling to any size. x: (N, C, ...spatial), or (N, ...spatial, C) with `channels_last`."""

import numpy as np

from nnlib.common import geometry
from nnlib.common.arrays import Array, namespace, spatial_axes
from nnlib.common.errors import check_choice
from nnlib.common.geometry import PerAxis
from nnlib.reference.products import multiply_matrices

__all__ = ["resize", "resize_backward"]


def sampling_grid(old: int, new: int, align: str) -> tuple[float, float]:
    """Return where the first output cell lies in the input, and how far apart the others do."""
    check_choice("align", align, ("centers", "corners", "origin"))
    step = (old - 1) / max(new - 1, 1) if align == "corners" else old / new
    return (step - 1) / 2 if align == "centers" else 0.0, step


def nearest_cells(old: int, new: int, align: str) -> Array:
    """Return each output cell's nearest input cell. As in TensorFlow, float32's rounding decides a near tie."""
    cells = np.arange(new, dtype="float32")
    step = np.float32(sampling_grid(old, new, align)[1])
    if align == "centers":
        return np.minimum(((cells + 0.5) * step).astype("int64"), old - 1)
    coordinates = cells * step + (0.5 if align == "corners" else 0)
    return np.minimum(coordinates.astype("int64"), old - 1)


def _interpolation_points(old: int, new: int, nearest: bool, align: str) -> tuple[Array, Array, Array]:
    """Return for each output cell the two that it lies between, and the second one's share."""
    start, step = sampling_grid(old, new, align)
    coordinates = nearest_cells(old, new, align) if nearest else np.clip(start + step * np.arange(new), 0, old - 1)
    return np.floor(coordinates).astype("int64"), np.ceil(coordinates).astype("int64"), coordinates % 1


def resize(
    x: Array, *, size: PerAxis, nearest: bool = False, align: str = "centers", channels_last: bool = False
) -> Array:
    """Interpolate linearly, or take the `nearest` cell, without smoothing first.

    The input and the result share the outer edges of their cells with "centers", the centres of their corner cells with
    "corners", and with "origin" the centre of the first.
    """
    xp = namespace(x)
    sizes = geometry.positive_per_axis("size", size, x.ndim - 2)
    for axis, new in zip(spatial_axes(x.ndim, channels_last), sizes, strict=True):
        below, above, fraction = _interpolation_points(x.shape[axis], new, nearest, align)
        rows = x.swapaxes(0, axis)
        low = rows[xp.asarray(below)]
        weights = xp.asarray(fraction, x.dtype).reshape(-1, *(1,) * (x.ndim - 1))
        x = (low if nearest else low + (rows[xp.asarray(above)] - low) * weights).swapaxes(0, axis)
    return x


def resize_backward(
    dout: Array, x: Array, *, nearest: bool = False, align: str = "centers", channels_last: bool = False
) -> Array:
    """Return dx, the gradient of `resize`. Only the shape of `x` is read."""
    for axis in spatial_axes(x.ndim, channels_last):
        old, new = x.shape[axis], dout.shape[axis]
        below, above, fraction = _interpolation_points(old, new, nearest, align)
        weights = np.zeros((new, old))
        weights[range(new), below] = 1 - fraction
        weights[range(new), above] += fraction
        lines = dout.swapaxes(axis, -1)
        dlines = multiply_matrices(lines.reshape(-1, new), namespace(dout).asarray(weights, dout.dtype))
        dout = dlines.reshape(*lines.shape[:-1], old).swapaxes(axis, -1)
    return dout
