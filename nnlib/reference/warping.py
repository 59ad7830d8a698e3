"""Projective warps of (N, H, W, C) images, each by a row of 8 numbers."""

from collections.abc import Iterator, Sequence

from nnlib.common.arrays import Array, is_on_gpu, namespace
from nnlib.common.dispatch import tunable

FILL_MODES = ("constant", "nearest", "reflect", "wrap")
_PIXELS_AT_ONCE = 2**14
"""Samples are warped in groups of about so many pixels, so that the temporaries do not grow with the batch."""
_PIXELS_AT_ONCE_ON_GPU = 2**20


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


def find_taps(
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


def split_into_groups(images: Array, size: Sequence[int]) -> list[slice]:
    step = max(1, (_PIXELS_AT_ONCE_ON_GPU if is_on_gpu(images) else _PIXELS_AT_ONCE) // (size[0] * size[1]))
    return [slice(start, start + step) for start in range(0, len(images), step)]


@tunable
def warp(images: Array, transforms: Array, size: Sequence[int], nearest: bool, fill_mode: str, fill: float) -> Array:
    xp = namespace(images)
    channels = images.shape[-1]
    y = xp.zeros((len(images), *size, channels), images.dtype)
    for samples in split_into_groups(images, size):
        table = xp.ascontiguousarray(images[samples]).reshape(-1, channels)
        total = y[samples].reshape(-1, channels)
        for pixels, outside, weights in find_taps(images[samples], transforms[samples], size, nearest, fill_mode):
            values = table.take(pixels, axis=0)
            values[outside] = fill
            values *= weights
            total += values
    return y
