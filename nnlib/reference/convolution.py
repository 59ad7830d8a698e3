"""Convolution and its two gradients as matrix products over unfolded windows.

x is (N, ...spatial, C), y is (N, ...positions, K), and a kernel is (K, C/G, ...window) for G groups.
With no sweeps, this is a dense layer. Below, M counts samples times positions and T counts the window's cells.
"""

from collections.abc import Sequence

from nnlib.common.arrays import Array, namespace
from nnlib.common.dispatch import tunable
from nnlib.common.forking import postponing_forks
from nnlib.common.geometry import Sweep
from nnlib.reference.pointwise import Rectifier, finished
from nnlib.reference.windows import canvas, interior, padded, taps


def _unfold(x: Array, sweeps: Sequence[Sweep], groups: int) -> Array:
    """Return (G, M, T * C/G)."""
    xp, rank = namespace(x), len(sweeps)
    x = padded(x, sweeps)
    steps, width = x.strides[1:-1], x.shape[-1] // groups
    positions = [(sweep.count, sweep.stride * step) for sweep, step in zip(sweeps, steps, strict=True)]
    cells = [(sweep.window, sweep.dilation * step) for sweep, step in zip(sweeps, steps, strict=True)]
    axes = [(groups, width * x.strides[-1]), (len(x), x.strides[0]), *positions, *cells, (width, x.strides[-1])]
    windows = xp.lib.stride_tricks.as_strided(x, *zip(*axes, strict=True))
    return windows.reshape(groups, -1, windows[(0,) * (rank + 2)].size)


def filters(kernel: Array, groups: int) -> Array:
    """Return (G, K/G, T * C/G)."""
    return namespace(kernel).moveaxis(kernel, 1, -1).reshape(groups, len(kernel) // groups, -1)


def by_group(y: Array, groups: int) -> Array:
    """Return (G, M, K/G)."""
    return y.reshape(-1, groups, y.shape[-1] // groups).swapaxes(0, 1)


def is_depthwise(kernel: Array, groups: int) -> bool:
    """With one filter per channel there is no matrix product, and unfolding would only cost time."""
    return groups > 1 and kernel.shape[:2] == (groups, 1)


def weights_by_tap(kernel: Array) -> Array:
    return kernel.reshape(len(kernel), -1).T.copy()


def _biased(y: Array, bias: Array | None) -> Array:
    if bias is not None:
        y += bias
    return y


@tunable
@postponing_forks()
def forward(
    x: Array,
    kernel: Array,
    bias: Array | None,
    sweeps: Sequence[Sweep],
    groups: int,
    addend: Array | None,
    rectifier: Rectifier,
) -> Array:
    shape = (len(x), *(sweep.count for sweep in sweeps), len(kernel))
    if not sweeps:
        y = x @ kernel.T
    elif is_depthwise(kernel, groups):
        y = namespace(x).zeros(shape, x.dtype)
        for seen, weights in zip(taps(padded(x, sweeps), sweeps), weights_by_tap(kernel), strict=True):
            y += seen * weights
    else:
        y = (_unfold(x, sweeps, groups) @ filters(kernel, groups).swapaxes(1, 2)).swapaxes(0, 1).reshape(shape)
    return finished(_biased(y, bias), addend, rectifier)


@tunable
@postponing_forks()
def backward_data(dy: Array, kernel: Array, bias: Array | None, sweeps: Sequence[Sweep], groups: int) -> Array:
    """`bias` is for a transposed convolution."""
    width = kernel.shape[1]
    dx = canvas(dy, sweeps, groups * width)
    if is_depthwise(kernel, groups):
        for seen, weights in zip(taps(dx, sweeps), weights_by_tap(kernel), strict=True):
            seen += dy * weights
    else:
        columns = by_group(dy, groups) @ filters(kernel, groups)
        by_tap = columns.reshape(groups, columns.shape[1], -1, width).swapaxes(0, 2)
        for seen, share in zip(taps(dx, sweeps), by_tap, strict=True):
            seen += share.reshape(seen.shape)
    return _biased(interior(dx, sweeps), bias)


@tunable
@postponing_forks()
def backward_kernel(dy: Array, x: Array, sweeps: Sequence[Sweep], groups: int) -> Array:
    products = by_group(dy, groups).swapaxes(1, 2) @ _unfold(x, sweeps, groups)
    dkernel = products.reshape(dy.shape[-1], *(sweep.window for sweep in sweeps), -1)
    return namespace(x).moveaxis(dkernel, -1, 1)
