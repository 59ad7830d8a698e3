"""Copying out the windows that a convolution would read. x: (N, ...spatial, C)."""

from nnlib.common import geometry
from nnlib.common.arrays import Array, namespace
from nnlib.common.geometry import Padding, PerAxis
from nnlib.layers.shaping import pad
from nnlib.reference.windows import crop_padding, padded_buffer, window_views

__all__ = ["extract_patches", "extract_patches_backward"]


def extract_patches(
    x: Array, *, window: PerAxis, stride: PerAxis = 1, padding: Padding = 0, dilation: PerAxis = 1
) -> Array:
    """Return (N, ...positions, cells * C): at each position the window's cells in row order, each with its channels."""
    sweeps = geometry.sweeps(x.shape[1:-1], window, stride, padding, dilation)
    padded = pad(x, padding=[(sweep.before, sweep.after) for sweep in sweeps], channels_last=True)
    return namespace(x).concatenate(list(window_views(padded, sweeps)), axis=-1)


def extract_patches_backward(
    dout: Array, x: Array, *, window: PerAxis, stride: PerAxis = 1, padding: Padding = 0, dilation: PerAxis = 1
) -> Array:
    """Return dx, the gradient of `extract_patches`. Only the shape of `x` is read."""
    sweeps = geometry.sweeps(x.shape[1:-1], window, stride, padding, dilation)
    channels = x.shape[-1]
    dpadded = padded_buffer(dout, sweeps, channels)
    for cell, dview in enumerate(window_views(dpadded, sweeps)):
        dview += dout[..., cell * channels : (cell + 1) * channels]
    return crop_padding(dpadded, sweeps)
