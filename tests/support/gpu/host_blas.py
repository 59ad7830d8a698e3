"""The calls of cuBLAS that we make, on the host's memory, as NVIDIA's manual describes them."""

import ctypes

import numpy as np

from tests.support.gpu import streams

_TYPES = {(0, 68): "float32", (1, 70): "float64"}


def _view(address, dtype, count, rows, columns, leading, step, is_transposed=False):
    """Return column-major matrices of that shape after their transposition."""
    if is_transposed:
        return _view(address, dtype, count, columns, rows, leading, step).swapaxes(1, 2)
    assert leading >= rows
    first = np.frombuffer((ctypes.c_char * 8).from_address(address), dtype, 1)
    return np.lib.stride_tricks.as_strided(
        first, (count, rows, columns), np.multiply((step, 1, leading), first.itemsize)
    )


def cublasSetStream_v2(handle, stream):
    return 0


def cublasSetWorkspace_v2(handle, address, size):
    return 0


def cublasGemmStridedBatchedEx_64(
    handle, a_form, b_form, m, n, k, alpha, a, a_type, lda, a_step, b, b_type, ldb, b_step,
    beta, c, c_type, ldc, c_step, count, compute_type, algorithm,
):  # fmt: skip
    assert (a_type, b_type, alpha[0], beta[0]) == (c_type, c_type, 1, 0)
    dtype = _TYPES[c_type, compute_type]
    left, right = _view(a, dtype, count, m, k, lda, a_step, a_form), _view(b, dtype, count, k, n, ldb, b_step, b_form)

    @np.errstate(all="ignore")
    def multiply():
        _view(c, dtype, count, m, n, ldc, c_step)[...] = left @ right

    streams.enqueue(multiply)
    return 0
