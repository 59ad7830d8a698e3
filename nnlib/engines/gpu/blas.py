"""Matrix products by cuBLAS.

CuPy's own calls of it raise while a CUDA graph is captured, and copy a stack of transposed matrices.
"""

import ctypes
import functools
import os
from typing import Any, NamedTuple

from nnlib.common.arrays import Array, namespace
from nnlib.common.errors import EngineError

_AS_STORED, _TRANSPOSED = 0, 1
_DEFAULT_ALGORITHM = -1
_ALLOCATION_FAILED = 3
_WORKSPACE_BYTES = 2**23


class _Precision(NamedTuple):
    data_type: int
    compute_type: int
    one: Any
    zero: Any


def _precision(number: Any, data_type: int, compute_type: int) -> _Precision:
    return _Precision(data_type, compute_type, ctypes.pointer(number(1)), ctypes.pointer(number(0)))


_PRECISIONS = {
    4: _precision(ctypes.c_float, 0, 77 if os.environ.get("CUPY_TF32", "0") != "0" else 68),
    8: _precision(ctypes.c_double, 1, 70),
}
"""By the bytes of a value. The numbers are those of cudaDataType_t and cublasComputeType_t."""


@functools.cache
def load_library() -> Any:
    """Return the cuBLAS that CuPy uses."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    address, code, count = ctypes.c_void_p, ctypes.c_int, ctypes.c_int64
    matrices = address, code, count, count
    library.cublasSetStream_v2.argtypes = address, address
    library.cublasSetWorkspace_v2.argtypes = address, address, ctypes.c_size_t
    library.cublasGemmStridedBatchedEx_64.argtypes = (
        address, code, code, count, count, count, address, *matrices, *matrices, address, *matrices, count, code, code,
    )  # fmt: skip
    return library


class _MatrixLayout(NamedTuple):
    """How cuBLAS, which is column-major, reads the transposes of a stack's matrices."""

    operation: int
    leading_dimension: int
    batch_stride: int


def _find_layout(stack: Array) -> _MatrixLayout | None:
    count, rows, columns = stack.shape
    to_next, to_row, to_column = (stride // stack.itemsize for stride in stack.strides)
    if to_next < 0 and count > 1:
        return None
    if (to_column == 1 or columns == 1) and (to_row >= columns or rows == 1):
        return _MatrixLayout(_AS_STORED, to_row if rows > 1 else columns, max(to_next, 0))
    if (to_row == 1 or rows == 1) and (to_column >= rows or columns == 1):
        return _MatrixLayout(_TRANSPOSED, to_column if columns > 1 else rows, max(to_next, 0))
    return None


def _make_readable(stack: Array) -> tuple[Any, _MatrixLayout]:
    if layout := _find_layout(stack):
        return stack, layout
    return _make_readable(namespace(stack).ascontiguousarray(stack))


def multiply(a: Array, b: Array, out: Any) -> None:
    """Write a @ b into `out`, for three stacks of equally many matrices. The rows of `out` must be contiguous."""
    xp = namespace(a)
    count, rows, depth = a.shape
    columns = out.shape[2]
    assert b.shape == (count, depth, columns)
    assert out.shape == (count, rows, columns)
    assert a.dtype == b.dtype == out.dtype
    left, left_layout = _make_readable(a)
    right, right_layout = _make_readable(b)
    out_layout = _find_layout(out)
    assert out_layout
    assert out_layout.operation == _AS_STORED
    data_type, compute_type, one, zero = _PRECISIONS[a.itemsize]
    library, handle = load_library(), xp.cuda.Device().cublas_handle
    # From the pool, so that a captured graph owns its workspace, and no two streams share one.
    workspace = xp.empty(_WORKSPACE_BYTES, "uint8")
    status = (
        library.cublasSetStream_v2(handle, xp.cuda.get_current_stream().ptr)
        or library.cublasSetWorkspace_v2(handle, workspace.data.ptr, _WORKSPACE_BYTES)
        or library.cublasGemmStridedBatchedEx_64(
            handle, right_layout.operation, left_layout.operation, columns, rows, depth, one,
            right.data.ptr, data_type, right_layout.leading_dimension, right_layout.batch_stride,
            left.data.ptr, data_type, left_layout.leading_dimension, left_layout.batch_stride, zero,
            out.data.ptr, data_type, out_layout.leading_dimension, out_layout.batch_stride,
            count, compute_type, _DEFAULT_ALGORITHM,
        )
    )  # fmt: skip
    if status:
        advice = ". Free some of the GPU's memory" if status == _ALLOCATION_FAILED else ""
        raise EngineError(f"cuBLAS failed with status {status} on {a.shape} @ {b.shape}{advice}")
