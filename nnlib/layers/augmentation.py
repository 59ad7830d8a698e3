"""Layers that change images at random in training, and are the identity otherwise.

x: (N, C, H, W), or (N, H, W, C) with `channels_last`. A pair (low, high) is the range of a uniform draw, and each
sample has a draw of its own unless they are `shared`. Each layer returns its result and its draws, which are None in
inference. Without `rng` the draws are not repeatable.
"""

import numpy as np

from nnlib.common import geometry
from nnlib.common.arrays import Array, Generator, from_channels_last, namespace, to_channels_last
from nnlib.common.errors import check_choice
from nnlib.common.geometry import PerAxis
from nnlib.layers.noise import get_generator
from nnlib.layers.pooling import global_avg_pool
from nnlib.layers.warping import warp_perspective, warp_perspective_backward

__all__ = [
    "random_brightness",
    "random_brightness_backward",
    "random_contrast",
    "random_contrast_backward",
    "random_crop",
    "random_crop_backward",
    "random_flip",
    "random_flip_backward",
    "random_rotation",
    "random_translation",
    "random_warp_backward",
    "random_zoom",
]

FLIP_MODES = ("horizontal", "vertical", "each", "both")

Range = tuple[float, float]
Augmented = tuple[Array, Array | None]
"""The draws are few, so they are made and kept on the host. The CPU and the GPU then get the same."""


def _draw(x: Array, limits: Range, rng: Generator | None, shared: bool = False) -> Array:
    low, high = limits
    return np.broadcast_to(low + (high - low) * get_generator(rng).random(1 if shared else len(x)), len(x))


def _per_sample(draws: Array, x: Array) -> Array:
    return namespace(x).asarray(draws.reshape(-1, *(1,) * (x.ndim - 1)).astype(x.dtype))


def _size_of(x: Array, channels_last: bool) -> tuple[int, int]:
    if x.ndim != 4:
        raise ValueError(f"an augmentation takes a batch of images, with 4 axes, not {x.shape}")
    return x.shape[1:3] if channels_last else x.shape[2:]


def _flip(x: Array, flips: Array, channels_last: bool) -> Array:
    images = to_channels_last(x, channels_last)
    y = namespace(x).empty_like(images)
    for sample, (down, across) in enumerate(np.where(flips, -1, 1).tolist()):
        y[sample] = images[sample, ::down, ::across]
    return from_channels_last(y, channels_last)


def random_flip(
    x: Array,
    *,
    mode: str = "horizontal",
    channels_last: bool = False,
    training: bool = False,
    rng: Generator | None = None,
) -> Augmented:
    """Mirror half of the images: "horizontal", "vertical", "each" by a draw of its own, or "both" by one draw."""
    check_choice("mode", mode, FLIP_MODES)
    if not training:
        return x, None
    first, second = get_generator(rng).random((2, len(x))) < 0.5
    vertical = second if mode == "each" else first & (mode != "horizontal")
    flips = np.stack([vertical, first & (mode != "vertical")], axis=1)
    return _flip(x, flips, channels_last), flips


def random_flip_backward(dout: Array, flips: Array | None, *, channels_last: bool = False) -> Array:
    """Return dx, the gradient of `random_flip`."""
    return dout if flips is None else _flip(dout, flips, channels_last)


def _warp_about_center(
    x: Array,
    matrix: list[list[Array | float]],
    nearest: bool,
    fill_mode: str,
    fill_value: float,
    channels_last: bool,
) -> Augmented:
    """Warp by a 2 x 3 matrix from a result's (column, row, 1) to its source, both counted from the centre."""
    height, width = _size_of(x, channels_last)
    center = np.array([width - 1, height - 1]) / 2
    affine = np.zeros((len(x), 3, 3))
    for row, entries in enumerate(matrix):
        affine[:, row] = np.stack(np.broadcast_arrays(*entries), axis=1)
    affine[:, :2, 2] += center - (affine[:, :2, :2] * center).sum(axis=2)
    transforms = affine.reshape(-1, 9)[:, :8].astype(x.dtype)
    y = warp_perspective(
        x,
        namespace(x).asarray(transforms),
        nearest=nearest,
        fill_mode=fill_mode,
        fill_value=fill_value,
        channels_last=channels_last,
    )
    return y, transforms


def random_rotation(
    x: Array,
    *,
    degrees: Range,
    nearest: bool = False,
    fill_mode: str = "reflect",
    fill_value: float = 0.0,
    channels_last: bool = False,
    training: bool = False,
    rng: Generator | None = None,
) -> Augmented:
    """Turn each image anticlockwise about its centre. The other options are those of `warp_perspective`."""
    if not training:
        return x, None
    angles = np.radians(_draw(x, degrees, rng))
    cos, sin = np.cos(angles), np.sin(angles)
    return _warp_about_center(x, [[cos, -sin, 0], [sin, cos, 0]], nearest, fill_mode, fill_value, channels_last)


def random_zoom(
    x: Array,
    *,
    height: Range,
    width: Range | None = None,
    nearest: bool = False,
    fill_mode: str = "reflect",
    fill_value: float = 0.0,
    channels_last: bool = False,
    training: bool = False,
    rng: Generator | None = None,
) -> Augmented:
    """Show so many times an image's `height` and `width`: above 1 zooms out. Without `width`, one draw serves both."""
    if not training:
        return x, None
    down = _draw(x, height, rng)
    across = down if width is None else _draw(x, width, rng)
    return _warp_about_center(x, [[across, 0, 0], [0, down, 0]], nearest, fill_mode, fill_value, channels_last)


def random_translation(
    x: Array,
    *,
    height: Range,
    width: Range,
    nearest: bool = False,
    fill_mode: str = "reflect",
    fill_value: float = 0.0,
    channels_last: bool = False,
    training: bool = False,
    rng: Generator | None = None,
) -> Augmented:
    """Move each image down by a share of its `height`, and right by a share of its `width`."""
    if not training:
        return x, None
    rows, columns = _size_of(x, channels_last)
    down = _draw(x, height, rng) * rows
    right = _draw(x, width, rng) * columns
    return _warp_about_center(x, [[1, 0, -right], [0, 1, -down]], nearest, fill_mode, fill_value, channels_last)


def random_warp_backward(
    dout: Array,
    transforms: Array | None,
    *,
    nearest: bool = False,
    fill_mode: str = "reflect",
    channels_last: bool = False,
) -> Array:
    """Return dx, the gradient of `random_rotation`, `random_zoom` or `random_translation`."""
    if transforms is None:
        return dout
    return warp_perspective_backward(
        dout,
        dout,
        namespace(dout).asarray(transforms),
        nearest=nearest,
        fill_mode=fill_mode,
        channels_last=channels_last,
    )


def random_crop(
    x: Array,
    fallback: Array | None = None,
    *,
    size: PerAxis,
    shared: bool = False,
    center_if_tight: bool = False,
    channels_last: bool = False,
    training: bool = False,
    rng: Generator | None = None,
) -> Augmented:
    """Cut a window of `size` out of each image. In inference the result is `fallback`, or without that all of `x`.

    With `center_if_tight`, the window is the central one unless `x` is larger along both axes.
    """
    if not training:
        return x if fallback is None else fallback, None
    height, width = geometry.positive_per_axis("size", size, 2)
    room = np.subtract(_size_of(x, channels_last), (height, width))
    if room.min() < 0:
        raise ValueError(f"random_crop cannot cut {height} x {width} pixels out of {x.shape}. Give it larger images")
    corners = get_generator(rng).integers(room + 1, size=(1 if shared else len(x), 2))
    corners = np.broadcast_to(room // 2 if center_if_tight and not room.all() else corners, (len(x), 2))
    images = to_channels_last(x, channels_last)
    y = namespace(x).empty((len(x), height, width, images.shape[-1]), x.dtype)
    for sample, (top, left) in enumerate(corners.tolist()):
        y[sample] = images[sample, top : top + height, left : left + width]
    return from_channels_last(y, channels_last), corners


def random_crop_backward(
    dout: Array, x: Array, corners: Array | None, fallback: Array | None = None, *, channels_last: bool = False
) -> tuple[Array, Array | None]:
    """Return dx and dfallback, the gradients of `random_crop`. Only the shapes of the two are read."""
    xp = namespace(dout)
    if corners is None:
        return (dout, None) if fallback is None else (xp.zeros(x.shape, dout.dtype), dout)
    height, width = _size_of(dout, channels_last)
    dy = to_channels_last(dout, channels_last)
    dx = xp.zeros(to_channels_last(x, channels_last).shape, dout.dtype)
    for sample, (top, left) in enumerate(corners.tolist()):
        dx[sample, top : top + height, left : left + width] = dy[sample]
    return from_channels_last(dx, channels_last), None if fallback is None else xp.zeros_like(dout)


def _clip(y: Array, value_range: Range | None) -> Array:
    return y if value_range is None else namespace(y).clip(y, *value_range)


def _clip_backward(dout: Array, y: Array, value_range: Range | None) -> Array:
    return dout if value_range is None else namespace(y).where((y < value_range[0]) | (y > value_range[1]), 0, dout)


def _scale_about_mean(x: Array, gains: Array, channels_last: bool) -> Array:
    """This is its own transpose."""
    gain = _per_sample(gains, x)
    return x * gain + global_avg_pool(x, keepdims=True, channels_last=channels_last) * (1 - gain)


def random_contrast(
    x: Array,
    *,
    gain: Range,
    value_range: Range | None = None,
    shared: bool = False,
    channels_last: bool = False,
    training: bool = False,
    rng: Generator | None = None,
) -> Augmented:
    """Multiply each pixel's distance from the mean of its image and channel by `gain`, and clip to `value_range`."""
    if not training:
        return x, None
    gains = _draw(x, gain, rng, shared)
    return _clip(_scale_about_mean(x, gains, channels_last), value_range), gains


def random_contrast_backward(
    dout: Array, x: Array, gains: Array | None, *, value_range: Range | None = None, channels_last: bool = False
) -> Array:
    """Return dx, the gradient of `random_contrast`."""
    if gains is None:
        return dout
    dy = _clip_backward(dout, _scale_about_mean(x, gains, channels_last), value_range)
    return _scale_about_mean(dy, gains, channels_last)


def random_brightness(
    x: Array, *, shift: Range, value_range: Range | None = None, training: bool = False, rng: Generator | None = None
) -> Augmented:
    """Add `shift` to all of an image, and clip to `value_range`."""
    if not training:
        return x, None
    shifts = _draw(x, shift, rng)
    return _clip(x + _per_sample(shifts, x), value_range), shifts


def random_brightness_backward(
    dout: Array, x: Array, shifts: Array | None, *, value_range: Range | None = None
) -> Array:
    """Return dx, the gradient of `random_brightness`."""
    return dout if shifts is None else _clip_backward(dout, x + _per_sample(shifts, x), value_range)
