"""Copying out the windows that a convolution would read. x: (N, ...spatial, C)."""

import itertools
from collections.abc import Iterator, Sequence

from nnlib.common import geometry
from nnlib.common.arrays import Array, namespace
from nnlib.common.geometry import Padding, PerAxis, Sweep
from nnlib.layers.shaping import pad

__all__ = ["extract_patches", "extract_patches_backward"]


def _taps(sweeps: Sequence[Sweep]) -> Iterator[tuple[slice, ...]]:
    """Yield for each cell of the window, in row order, the cells of the padded input that it visits."""
    return itertools.product(*([sweep.tap(index) for index in range(sweep.window)] for sweep in sweeps))


def extract_patches(
    x: Array, *, window: PerAxis, stride: PerAxis = 1, padding: Padding = 0, dilation: PerAxis = 1
) -> Array:
    """Return (N, ...positions, cells * C): at each position the window's cells in row order, each with its channels."""
    sweeps = geometry.sweeps(x.shape[1:-1], window, stride, padding, dilation)
    padded = pad(x, padding=[(sweep.before, sweep.after) for sweep in sweeps], channels_last=True)
    return namespace(x).concatenate([padded[:, *tap] for tap in _taps(sweeps)], axis=-1)


def extract_patches_backward(
    dout: Array, x: Array, *, window: PerAxis, stride: PerAxis = 1, padding: Padding = 0, dilation: PerAxis = 1
) -> Array:
    """Return dx, the gradient of `extract_patches`. Only the shape of `x` is read."""
    sweeps = geometry.sweeps(x.shape[1:-1], window, stride, padding, dilation)
    channels = x.shape[-1]
    dpadded = namespace(x).zeros((len(x), *(sweep.padded_size for sweep in sweeps), channels), dout.dtype)
    for cell, tap in enumerate(_taps(sweeps)):
        dpadded[:, *tap] += dout[..., cell * channels : (cell + 1) * channels]
    return dpadded[:, *(sweep.interior for sweep in sweeps)]
