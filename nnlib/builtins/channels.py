"""A number for each channel: bias is (C, 1)."""

import operator
from collections.abc import Callable

import numpy as np

from nnlib.builtins import matrices
from nnlib.builtins.matrices import Matrix
from nnlib.common.arrays import Array


def _with_bias(combine: Callable[[Array, Array], Array], input: Matrix, bias: Matrix) -> Array:
    shape, (channels, *_) = np.shape(input), np.shape(bias) or (0,)
    if np.shape(bias) != (channels, 1):  # first, because the input is measured by it
        raise ValueError(f"bias has shape {np.shape(bias)}, but must be (C, 1)")
    if len(shape) != 2 or not min(shape) or not channels or shape[1] % channels:
        raise ValueError(f"input has shape {shape}, but must have equally many columns for each of {channels} channels")
    x, vector = matrices.tensors(input=(input, (shape[0], channels, shape[1] // channels)), bias=(bias, (channels, 1)))
    column = vector[:]
    return matrices.by_rows(lambda part: combine(part, column), x)


def bias_add(input: Matrix, bias: Matrix) -> Array:
    """Add to each channel its entry of `bias`."""
    return _with_bias(operator.add, input, bias)


def bias_multiply(input: Matrix, bias: Matrix) -> Array:
    """Multiply each channel by its entry of `bias`."""
    return _with_bias(operator.mul, input, bias)


def channel_sums(input: Matrix, C: int, H: int, W: int) -> Array:
    """Return each channel's sum over all images: (C, 1)."""
    shape = matrices.whole_numbers("[N, C, H, W]", [*np.shape(input)[:1], C, H, W], [4])
    (x,) = matrices.tensors(input=(input, shape))
    by_image = matrices.by_rows(lambda part: part.sum(axis=(2, 3), dtype="float64"), x)
    return by_image.sum(axis=0)[:, None].astype(matrices.values_of(x).dtype)
