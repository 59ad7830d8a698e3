"""Convolution and its two gradients as im2col and matrix products.

x is (N, ...spatial, C), y is (N, ...positions, K), and a kernel is (K, C/G, ...window) for G groups.
With no sweeps, this is a dense layer. Below, M counts samples times positions and T counts the window's cells,
its taps.
"""

from collections.abc import Sequence

from nnlib.common.arrays import Array, namespace
from nnlib.common.dispatch import tunable
from nnlib.common.forking import postponing_forks
from nnlib.common.geometry import Sweep
from nnlib.reference.pointwise import Activation, apply_epilogue
from nnlib.reference.windows import crop_padding, pad_input, padded_buffer, window_views


def _im2col(x: Array, sweeps: Sequence[Sweep], groups: int) -> Array:
    """Lay out each window as a row: (G, M, T * C/G)."""
    xp = namespace(x)
    rank = len(sweeps)
    x = pad_input(x, sweeps)
    steps = x.strides[1:-1]
    width = x.shape[-1] // groups
    positions = [(sweep.count, sweep.stride * step) for sweep, step in zip(sweeps, steps, strict=True)]
    cells = [(sweep.window, sweep.dilation * step) for sweep, step in zip(sweeps, steps, strict=True)]
    axes = [(groups, width * x.strides[-1]), (len(x), x.strides[0]), *positions, *cells, (width, x.strides[-1])]
    windows = xp.lib.stride_tricks.as_strided(x, *zip(*axes, strict=True))
    return windows.reshape(groups, -1, windows[(0,) * (rank + 2)].size)


def filter_matrices(kernel: Array, groups: int) -> Array:
    """Lay out each filter as a row: (G, K/G, T * C/G)."""
    return namespace(kernel).moveaxis(kernel, 1, -1).reshape(groups, len(kernel) // groups, -1)


def split_groups(y: Array, groups: int) -> Array:
    """View a result as one matrix for each group: (G, M, K/G)."""
    return y.reshape(-1, groups, y.shape[-1] // groups).swapaxes(0, 1)


def is_depthwise(kernel: Array, groups: int) -> bool:
    """Whether each channel has one filter of its own, in which case im2col would only cost time."""
    return groups > 1 and kernel.shape[:2] == (groups, 1)


def weights_by_tap(kernel: Array) -> Array:
    """Return a depthwise kernel as (T, K)."""
    return kernel.reshape(len(kernel), -1).T.copy()


def _add_bias(y: Array, bias: Array | None) -> Array:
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
    activation: Activation,
) -> Array:
    """Convolve, add `bias` and `addend`, and apply `activation`."""
    shape = (len(x), *(sweep.count for sweep in sweeps), len(kernel))
    if not sweeps:
        y = x @ kernel.T
    elif is_depthwise(kernel, groups):
        y = namespace(x).zeros(shape, x.dtype)
        for view, weights in zip(window_views(pad_input(x, sweeps), sweeps), weights_by_tap(kernel), strict=True):
            y += view * weights
    else:
        y = (_im2col(x, sweeps, groups) @ filter_matrices(kernel, groups).swapaxes(1, 2)).swapaxes(0, 1).reshape(shape)
    return apply_epilogue(_add_bias(y, bias), addend, activation)


@tunable
@postponing_forks()
def backward_data(dy: Array, kernel: Array, bias: Array | None, sweeps: Sequence[Sweep], groups: int) -> Array:
    """Return dx. This is also the forward pass of a transposed convolution, which is what `bias` is for."""
    width = kernel.shape[1]
    dx = padded_buffer(dy, sweeps, groups * width)
    if is_depthwise(kernel, groups):
        for view, weights in zip(window_views(dx, sweeps), weights_by_tap(kernel), strict=True):
            view += dy * weights
    else:
        columns = split_groups(dy, groups) @ filter_matrices(kernel, groups)
        by_tap = columns.reshape(groups, columns.shape[1], -1, width).swapaxes(0, 2)
        for view, column in zip(window_views(dx, sweeps), by_tap, strict=True):
            view += column.reshape(view.shape)
    return _add_bias(crop_padding(dx, sweeps), bias)


@tunable
@postponing_forks()
def backward_kernel(dy: Array, x: Array, sweeps: Sequence[Sweep], groups: int) -> Array:
    """Return dkernel."""
    products = split_groups(dy, groups).swapaxes(1, 2) @ _im2col(x, sweeps, groups)
    dkernel = products.reshape(dy.shape[-1], *(sweep.window for sweep in sweeps), -1)
    return namespace(x).moveaxis(dkernel, -1, 1)
