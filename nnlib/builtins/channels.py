"""Per-channel built-ins: adding or multiplying by a (C, 1) vector, and summing."""

import operator
from collections.abc import Callable

import numpy as np

from nnlib.builtins import matrices
from nnlib.builtins.matrices import Matrix
from nnlib.common.arrays import Array


def _apply_bias(combine: Callable[[Array, Array], Array], input: Matrix, bias: Matrix) -> Array:
    shape = np.shape(input)
    bias_shape = np.shape(bias)
    if bias_shape[1:] != (1,):
        raise ValueError(f"bias has shape {bias_shape}, but must be (C, 1)")
    channels = bias_shape[0]
    if len(shape) != 2 or 0 in shape or channels == 0 or shape[1] % channels:
        raise ValueError(f"input has shape {shape}, but must have equally many columns for each of {channels} channels")
    x, vector = matrices.as_tensors(input=(input, (shape[0], channels, shape[1] // channels)), bias=(bias, bias_shape))
    column = vector[:]  # dense, even if the bias is sparse
    return matrices.map_rows(lambda part: combine(part, column), x)


def bias_add(input: Matrix, bias: Matrix) -> Array:
    """Add to each channel its entry of `bias`."""
    return _apply_bias(operator.add, input, bias)


def bias_multiply(input: Matrix, bias: Matrix) -> Array:
    """Multiply each channel by its entry of `bias`."""
    return _apply_bias(operator.mul, input, bias)


def channel_sums(input: Matrix, C: int, H: int, W: int) -> Array:
    """Return each channel's sum over all images: (C, 1)."""
    shape = matrices.parse_sizes("[N, C, H, W]", [*np.shape(input)[:1], C, H, W], [4])
    (x,) = matrices.as_tensors(input=(input, shape))
    by_image = matrices.map_rows(lambda part: part.sum(axis=(2, 3), dtype="float64"), x)
    return by_image.sum(axis=0)[:, None].astype(matrices.values_of(x).dtype)
