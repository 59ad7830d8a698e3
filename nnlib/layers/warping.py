"""Warping images by projective transforms. x: (N, C, H, W), or (N, H, W, C) with `channels_last`."""

from nnlib.common import geometry
from nnlib.common.arrays import Array, from_channels_last, namespace, to_channels_last
from nnlib.common.errors import check_choice
from nnlib.common.geometry import PerAxis
from nnlib.layers.indices import embedding_backward
from nnlib.reference.warping import FILL_MODES, find_taps, split_into_groups, warp

__all__ = ["warp_perspective", "warp_perspective_backward"]


def _check_transforms(images: Array, transforms: Array, fill_mode: str) -> Array:
    """Check the arguments, and return a transform for each image."""
    check_choice("fill_mode", fill_mode, FILL_MODES)
    if images.ndim != 4 or transforms.shape not in ((1, 8), (len(images), 8)):
        raise ValueError(f"it takes images and 8 numbers for each or all, not {images.shape} and {transforms.shape}")
    return namespace(images).broadcast_to(transforms.astype(images.dtype), (len(images), 8))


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
    images = to_channels_last(x, channels_last)
    size = images.shape[1:3] if size is None else geometry.positive_per_axis("size", size, 2)
    y = warp(images, _check_transforms(images, transforms, fill_mode), size, nearest, fill_mode, fill_value)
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
    size = dy.shape[1:3]
    channels = dy.shape[-1]
    dx = xp.zeros(to_channels_last(x, channels_last).shape, dout.dtype)
    transforms = _check_transforms(dx, transforms, fill_mode)
    for samples in split_into_groups(dx, size):
        dtotal = xp.ascontiguousarray(dy[samples]).reshape(-1, channels)
        dtable = dx[samples].reshape(-1, channels)
        for pixels, outside, weights in find_taps(dx[samples], transforms[samples], size, nearest, fill_mode):
            # The scattered sum takes longer the more often one pixel is read, so those of no weight stay out.
            used = xp.flatnonzero(~outside & (weights[:, 0] != 0))
            if len(used):
                dtable += embedding_backward(dtotal[used] * weights[used], pixels[used], dtable)
    return from_channels_last(dx, channels_last)
