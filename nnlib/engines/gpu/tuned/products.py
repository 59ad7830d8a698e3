"""Products of stacks of matrices, as in attention."""

import math
from typing import Any

from nnlib.common.arrays import Array
from nnlib.common.dispatch import implements
from nnlib.engines.gpu import blas
from nnlib.engines.gpu.tuned.shapes import empty
from nnlib.reference import products as reference


@implements(reference.multiply_matrices, "gpu")
def multiply_matrices(a: Array, b: Array) -> Any:
    stack = a.shape[:-2]
    if min(a.ndim, b.ndim) < 2 or b.shape[:-1] != (*stack, a.shape[-1]):
        return NotImplemented
    y = empty(a, (*a.shape[:-1], b.shape[-1]))
    blas.multiply(*(_as_stack(array, math.prod(stack)) for array in (a, b, y)))
    return y


def _as_stack(matrices: Array, count: int) -> Array:
    """Join the leading axes. If that takes a copy, it keeps transposed matrices so, and reads them in order."""
    if matrices.strides[-2] == matrices.itemsize != matrices.strides[-1]:
        return _as_stack(matrices.swapaxes(-1, -2), count).swapaxes(1, 2)
    return matrices.reshape(count, *matrices.shape[-2:])
