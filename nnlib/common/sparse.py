"""SciPy's sparse matrices as batches, made dense only a few samples at a time."""

import math
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dtypes import is_integer


def is_sparse(value: object) -> bool:
    """Whoever has one has imported SciPy, which is slow to import for the others."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def compressed(what: str, matrix: Any) -> Any:
    """Return it in compressed rows, one for each entry of its first axis. The caller's own stays as it is."""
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
    """Stands for an array of `shape`. A slice of it is dense."""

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
        # Only the stored values cross to the device. No place is named twice.
        xp, stored = self.xp, part.tocoo()
        dtype = "int64" if is_integer(part) else "float64" if part.dtype == "float64" else "float32"
        dense = xp.zeros(math.prod(part.shape), dtype)
        dense[xp.asarray(np.ravel_multi_index(stored.coords, part.shape))] = xp.asarray(stored.data, dtype)
        return dense.reshape(-1, *self.shape[1:])

    def filled(self) -> Array:
        """Return for each sample whether any of its values is not zero."""
        return self.rows.indptr[1:] > self.rows.indptr[:-1]


Batch = Array | SparseBatch


def dense_in(xp: Any, x: Batch) -> Batch:
    """Let a sparse batch give its slices as arrays of that module."""
    return replace(x, xp=xp) if isinstance(x, SparseBatch) else x
