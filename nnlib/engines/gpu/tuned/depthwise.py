"""Convolution with one filter for each channel. weights: (...window, 1, C)."""

from nnlib.common.arrays import Array
from nnlib.engines.gpu.launch import launch
from nnlib.engines.gpu.tuned import channels
from nnlib.engines.gpu.tuned.shapes import Windows, empty
from nnlib.reference.pointwise import NO_RELU, ReluParams

_STRIP = 4
"""As in depthwise.cu."""
_STRIP_WINDOWS, _STRIP_STRIDES = (3, 5, 7), (1, 2)
_BUSY_SUMS = 2**19


def _has_strips(w: Windows) -> bool:
    """Whether the last axis has one of the sweeps for which the kernels are unrolled."""
    if not w.sweeps:
        return False
    last = w.sweeps[-1]
    return last.window in _STRIP_WINDOWS and last.stride in _STRIP_STRIDES and last.dilation == 1


def _count_strips(samples: int, w: Windows) -> tuple[int, int]:
    """Return the strips of one line, and of all."""
    across = -(-w.counts[-1] // _STRIP)
    return across, samples * w.positions // w.counts[-1] * across


def convolve(x: Array, weights: Array, bias: Array | None, w: Windows, addend: Array | None, relu: ReluParams) -> Array:
    width = x.shape[-1]
    y = empty(x, (len(x), *w.counts, width))
    arguments = x, weights, bias, addend, y, w.struct
    if _has_strips(w):
        across, strips = _count_strips(len(x), w)
        launch("depthwise_strips", strips * width, width, *arguments, across, relu)
    else:
        launch("depthwise", y.size, width, *arguments, relu)
    return y


def backward_data(dy: Array, weights: Array, bias: Array | None, w: Windows) -> Array:
    if w.mirrored:
        return convolve(dy, weights[(slice(None, None, -1),) * len(w.extents)], bias, w.mirrored, None, NO_RELU)
    dx = empty(dy, (len(dy), *w.sizes, dy.shape[-1]))
    launch("depthwise_backward_data", dx.size, dy.shape[-1], dy, weights, bias, dx, w.struct)
    return dx


def backward_kernel(dy: Array, x: Array, w: Windows) -> Array:
    """Return (1, T * C). A thread sums a chunk of the positions, for one tap or for a line of them."""
    width = x.shape[-1]
    if _has_strips(w):
        across, terms = _count_strips(len(x), w)
        name = "depthwise_strips_backward_kernel"
        sums = w.taps // w.extents[-1]
        sizes = [across]
    else:
        terms = len(x) * w.positions
        name = "depthwise_backward_kernel"
        sums = w.taps
        sizes = []
    chunks = min(max(_BUSY_SUMS // (sums * width), terms // 128, 1), -(-terms // 4))
    partial = empty(x, (chunks, w.taps * width))
    launch(name, chunks * sums * width, width, dy, x, partial, w.struct, terms, chunks, sums, *sizes)
    return channels.sum_rows(partial)[0]
