"""Checking the built-ins' arguments, and running a kernel over their rows."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnlib.common import geometry
from nnlib.common.arrays import Array, is_on_gpu, namespace, widest_namespace
from nnlib.common.sparse import Batch, SparseBatch, is_sparse, to_csr
from nnlib.data.batching import map_batches
from nnlib.data.validation import as_real_array
from nnlib.reference.copying import contiguous

Matrix: TypeAlias = Any
"""An array of two axes, or a sparse matrix."""
Sizes: TypeAlias = Sequence[int]

_DENSE_VALUES = 2**21


def parse_sizes(name: str, values: Sizes, counts: Sequence[int], least: int = 1) -> tuple[int, ...]:
    """Return `values` as Python integers of at least `least`. Their number must be one of `counts`."""
    try:
        result = tuple(map(operator.index, values))
    except TypeError:
        result = ()
    if len(result) not in counts or min(result) < least:
        raise ValueError(
            f"{name} is {values!r}, but must list {' or '.join(map(str, counts))} whole numbers from {least} on"
        )
    return result


def parse_sweeps(
    sizes: Sizes, window: Sizes, stride: Sizes, padding: Sizes, ceil: bool = False
) -> tuple[geometry.Sweep, ...]:
    stride = parse_sizes("stride", stride, [len(window)])
    padding = parse_sizes("padding", padding, [len(window)], least=0)
    if any(extent > size + 2 * margin for extent, size, margin in zip(window, sizes, padding, strict=True)):
        raise ValueError(f"the window {list(window)} is larger than {list(sizes)} with the padding {list(padding)}")
    return geometry.sweeps(sizes, window, stride, padding, ceil=ceil)


def as_tensors(**given: tuple[Matrix, Sizes]) -> list[Batch]:
    """Return each matrix in the shape that it stands for, all in one precision, and on the GPU if one is."""
    matrices = {name: to_csr(name, m) if is_sparse(m) else as_real_array(name, m) for name, (m, _) in given.items()}
    dtype = np.result_type("float32", *(matrix.dtype for matrix in matrices.values()))
    xp = widest_namespace(matrices.values())
    result: list[Batch] = []
    for (name, matrix), (_, shape) in zip(matrices.items(), given.values(), strict=True):
        matrix_shape = shape[0], math.prod(shape[1:])
        if matrix.shape not in (matrix_shape, tuple(shape)):
            raise ValueError(f"{name} has shape {matrix.shape}, but must be {matrix_shape} to stand for {list(shape)}")
        matrix = matrix.astype(dtype, copy=False)
        result.append(SparseBatch(matrix, tuple(shape), xp) if is_sparse(matrix) else xp.asarray(matrix).reshape(shape))
    return result


def values_of(x: Batch) -> Array:
    """Return the stored values of a sparse batch, and a dense one as it is."""
    return x.rows.data if isinstance(x, SparseBatch) else x


def _namespace(x: Batch) -> Any:
    return x.xp if isinstance(x, SparseBatch) else namespace(x)


def is_all_zero(x: Batch) -> bool:
    values = values_of(x)
    starts_nonzero = not is_on_gpu(values) and values.flat[:1000].any()  # spares most arrays a whole pass
    return not (starts_nonzero or values.any())


def is_finite(x: Batch) -> bool:
    values = values_of(x)
    return bool(namespace(values).isfinite(values).all())


def product_is_zero(a: Batch, b: Batch) -> bool:
    return (is_all_zero(a) and is_finite(b)) or (is_all_zero(b) and is_finite(a))


def zero_matrix(shape: Sizes, like: Batch) -> Array:
    return _namespace(like).zeros((shape[0], math.prod(shape[1:])), values_of(like).dtype)


def to_matrix(tensor: Array) -> Array:
    return contiguous(tensor).reshape(len(tensor), -1)


def rows_per_batch(*inputs: Batch) -> int:
    """Return how many samples to compute together, so that sparse inputs are made dense only in part."""
    if not any(isinstance(x, SparseBatch) for x in inputs):
        return len(inputs[0])
    return max(1, _DENSE_VALUES // max(math.prod(x.shape[1:]) for x in inputs))


def map_rows(function: Callable[..., Array], *inputs: Batch) -> Array:
    """Apply a function of dense tensors, whose samples are independent, and return its result as a matrix."""
    if all(map(is_all_zero, inputs)):
        return to_matrix(function(*(x[:1] for x in inputs))).repeat(len(inputs[0]), axis=0)
    if not any(isinstance(x, SparseBatch) for x in inputs):
        y = to_matrix(function(*inputs))
        return y.copy() if any(namespace(y).may_share_memory(y, values_of(x)) for x in inputs) else y
    return map_batches(lambda *batch: [to_matrix(function(*batch))], inputs, rows_per_batch(*inputs))[0]
