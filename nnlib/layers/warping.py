"""Warping images by projective transforms. x: (N, C, H, W), or (N, H, W, C) with `channels_last`."""

from collections.abc import Iterator, Sequence

from nnlib.common import geometry
from nnlib.common.arrays import Array, from_channels_last, namespace, to_channels_last
from nnlib.common.errors import check_choice
from nnlib.common.geometry import PerAxis
from nnlib.layers.indices import embedding_backward

__all__ = ["warp_perspective", "warp_perspective_backward"]

FILL_MODES = ("constant", "nearest", "reflect", "wrap")
_PIXELS_AT_ONCE = 2**14
"""Samples are warped in groups of about so many pixels, so that the temporaries do not grow with the batch."""


def _source_coordinates(transforms: Array, size: Sequence[int]) -> tuple[Array, Array, Array]:
    """Return the row and the column that each output pixel reads, and whether it maps to infinity: (N, H, W)."""
    xp = namespace(transforms)
    a0, a1, a2, b0, b1, b2, c0, c1 = (transforms[:, index, None, None] for index in range(8))
    y = xp.arange(size[0], dtype=transforms.dtype)[:, None]
    x = xp.arange(size[1], dtype=transforms.dtype)
    k = c0 * x + c1 * y + 1
    at_infinity = k == 0
    k = xp.where(at_infinity, 1, k)
    return (b0 * x + b1 * y + b2) / k, (a0 * x + a1 * y + a2) / k, at_infinity


def _move_inside(at: Array, length: int, fill_mode: str) -> Array:
    xp = namespace(at)
    if fill_mode == "constant":
        return at
    if fill_mode == "reflect":
        at = xp.fmod(at, 2 * length)
        at = xp.where(at < -length, at + 2 * length, xp.where(at < 0, -at - 1, at))
        at = xp.where(at >= length, 2 * length - at - 1, at)
    elif fill_mode == "wrap":
        # As in TensorFlow, the periods are counted between the centres of the first pixel and the last.
        periods = xp.trunc(at / max(length - 1, 1))
        at = at - length * xp.where(at < 0, periods - 1, xp.where(at > length - 1, periods, 0))
    return xp.clip(at, 0, length - 1)


def _neighbors(at: Array, length: int, nearest: bool, fill_mode: str) -> list[tuple[Array, Array]]:
    """Return the cells that the coordinates read along one axis, each with its weight."""
    xp = namespace(at)
    at = _move_inside(at, length, fill_mode).astype("float64")
    if nearest:
        return [(xp.trunc(at + xp.copysign(0.5, at)), 1 + 0 * at)]  # the weight of a NaN is NaN
    below = xp.floor(at)
    return [(below, 1 - (at - below)), (below + 1, at - below)]


def _taps(
    images: Array, transforms: Array, size: Sequence[int], nearest: bool, fill_mode: str
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield each neighbour of the output pixels: its index in all pixels, whether it is outside, and its weight."""
    xp = namespace(images)
    count, height, width, _ = images.shape
    rows, columns, at_infinity = _source_coordinates(transforms, size)
    first_pixels = xp.arange(count)[:, None, None] * (height * width)
    across = _neighbors(columns, width, nearest, fill_mode)
    for row, row_weight in _neighbors(rows, height, nearest, fill_mode):
        for column, column_weight in across:
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width) & ~at_infinity
            pixels = first_pixels + xp.where(inside, row * width + column, 0).astype("int64")
            yield pixels.ravel(), ~inside.ravel(), (row_weight * column_weight).astype(images.dtype).reshape(-1, 1)


def _groups(images: Array, transforms: Array, size: Sequence[int], fill_mode: str) -> Iterator[tuple[slice, Array]]:
    """Check the arguments, and yield groups of samples with their transforms."""
    check_choice("fill_mode", fill_mode, FILL_MODES)
    if images.ndim != 4 or transforms.shape not in ((1, 8), (len(images), 8)):
        raise ValueError(f"it takes images and 8 numbers for each or all, not {images.shape} and {transforms.shape}")
    transforms = namespace(images).broadcast_to(transforms.astype(images.dtype), (len(images), 8))
    step = max(1, _PIXELS_AT_ONCE // (size[0] * size[1]))
    for start in range(0, len(images), step):
        yield slice(start, start + step), transforms[start : start + step]


def warp_perspective(
    x: Array,
    transforms: Array,
    *,
    size: PerAxis | None = None,
    nearest: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    channels_last: bool = False,
) -> Array:
    """Rotate, zoom, shift, shear or tilt each image, interpolating linearly or taking the `nearest` pixel.

    transforms: (N, 8), or (1, 8) for all. With (a0, a1, a2, b0, b1, b2, c0, c1), the result's pixel in column x and
    row y reads column (a0 x + a1 y + a2) / k and row (b0 x + b1 y + b2) / k, where k = c0 x + c1 y + 1. Beyond the
    edges, `fill_mode` is "constant" for `fill_value`, "nearest", "reflect" or "wrap". `size` is by default that of `x`.
    """
    xp = namespace(x)
    images = to_channels_last(x, channels_last)
    channels = images.shape[-1]
    size = images.shape[1:3] if size is None else geometry.positive_per_axis("size", size, 2)
    y = xp.zeros((len(x), *size, channels), x.dtype)
    for samples, own_transforms in _groups(images, transforms, size, fill_mode):
        table = xp.ascontiguousarray(images[samples]).reshape(-1, channels)
        total = y[samples].reshape(-1, channels)
        for pixels, outside, weights in _taps(images[samples], own_transforms, size, nearest, fill_mode):
            values = table.take(pixels, axis=0)
            values[outside] = fill_value
            values *= weights
            total += values
    return from_channels_last(y, channels_last)


def warp_perspective_backward(
    dout: Array,
    x: Array,
    transforms: Array,
    *,
    nearest: bool = False,
    fill_mode: str = "constant",
    channels_last: bool = False,
) -> Array:
    """Return dx, the gradient of `warp_perspective`. Only the shape of `x` is read, and `transforms` get none."""
    xp = namespace(dout)
    dy = to_channels_last(dout, channels_last)
    size, channels = dy.shape[1:3], dy.shape[-1]
    dx = xp.zeros(to_channels_last(x, channels_last).shape, dout.dtype)
    for samples, own_transforms in _groups(dx, transforms, size, fill_mode):
        dtotal = xp.ascontiguousarray(dy[samples]).reshape(-1, channels)
        dtable = dx[samples].reshape(-1, channels)
        for pixels, outside, weights in _taps(dx[samples], own_transforms, size, nearest, fill_mode):
            # The scattered sum takes longer the more often one pixel is read, so those of no weight stay out.
            used = xp.flatnonzero(~outside & (weights[:, 0] != 0))
            if len(used):
                dtable += embedding_backward(dtotal[used] * weights[used], pixels[used], dtable)
    return from_channels_last(dx, channels_last)
