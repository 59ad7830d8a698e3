"""SciPy's sparse matrices as batches, made dense only a few samples at a time."""

import math
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dtypes import is_integer


def is_sparse(value: object) -> bool:
    """Whether `value` is a SciPy sparse matrix. This never imports SciPy, which is slow to import."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def to_csr(what: str, matrix: Any) -> Any:
    """Return a checked, canonical CSR copy of `matrix`, with one row for each entry of its first axis."""
    from scipy.sparse import csr_array

    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"{what} must be an array of real numbers, not of {matrix.dtype.name}")
    try:
        rows = csr_array(matrix if matrix.ndim == 2 else matrix.reshape(matrix.shape[0], -1), copy=True)
        rows.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"{what} is a damaged sparse matrix: {error}") from error
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


@dataclass(frozen=True)
class SparseBatch:
    """A CSR matrix that stands for an array of `shape`, with a row for each sample. Indexing gives dense samples."""

    rows: Any
    shape: tuple[int, ...]
    xp: Any = np
    """The module of the dense slices."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, samples: slice | Array) -> Array:
        part = self.rows[samples]
        if self.xp is np:
            return part.toarray().reshape(-1, *self.shape[1:])
        # Only the stored values cross to the device. A canonical matrix has no duplicate entries.
        xp = self.xp
        stored = part.tocoo()
        float_dtype = "float64" if part.dtype == "float64" else "float32"
        dtype = "int64" if is_integer(part) else float_dtype
        dense = xp.zeros(math.prod(part.shape), dtype)
        dense[xp.asarray(np.ravel_multi_index(stored.coords, part.shape))] = xp.asarray(stored.data, dtype)
        return dense.reshape(-1, *self.shape[1:])

    def nonzero_samples(self) -> Array:
        """Return for each sample whether any of its values is not zero."""
        return self.rows.indptr[1:] > self.rows.indptr[:-1]


Batch = Array | SparseBatch


def with_namespace(xp: Any, x: Batch) -> Batch:
    """Let a sparse batch give its slices as arrays of that module."""
    return replace(x, xp=xp) if isinstance(x, SparseBatch) else x
