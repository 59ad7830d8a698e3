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


def _describe(stack: Array) -> tuple[int, int, int] | None:
    """Return how cuBLAS reads the matrices' transposes, its leading dimension, and the step to the next matrix."""
    count, rows, columns = stack.shape
    to_next, to_row, to_column = (stride // stack.itemsize for stride in stack.strides)
    if to_next < 0 and count > 1:
        return None
    if (to_column == 1 or columns == 1) and (to_row >= columns or rows == 1):
        return _AS_STORED, to_row if rows > 1 else columns, to_next
    if (to_row == 1 or rows == 1) and (to_column >= rows or columns == 1):
        return _TRANSPOSED, to_column if columns > 1 else rows, to_next
    return None


def _readable(stack: Array) -> tuple[Any, tuple[int, int, int]]:
    if layout := _describe(stack):
        return stack, layout
    return _readable(namespace(stack).ascontiguousarray(stack))


def multiply(a: Array, b: Array, out: Any) -> None:
    """Write a @ b into `out`, for three stacks of equally many matrices. The rows of `out` must be contiguous."""
    xp = namespace(a)
    assert (len(a), *a.shape[1:], b.shape[2]) == (len(b), out.shape[1], b.shape[1], out.shape[2])
    assert a.dtype == b.dtype == out.dtype
    (left, (left_form, *left_steps)), (right, (right_form, *right_steps)) = _readable(a), _readable(b)
    out_form, *out_steps = _describe(out) or (None,)
    assert (out_form, len(out)) == (_AS_STORED, len(a))
    data_type, compute_type, one, zero = _PRECISIONS[a.itemsize]
    library, handle = load_library(), xp.cuda.Device().cublas_handle
    # From the pool, so that a captured graph owns its workspace, and no two streams share one.
    workspace = xp.empty(_WORKSPACE_BYTES, "uint8")
    status = (
        library.cublasSetStream_v2(handle, xp.cuda.get_current_stream().ptr)
        or library.cublasSetWorkspace_v2(handle, workspace.data.ptr, _WORKSPACE_BYTES)
        # cuBLAS is column-major, so it computes the transpose.
        or library.cublasGemmStridedBatchedEx_64(
            handle, right_form, left_form, out.shape[2], out.shape[1], a.shape[2],
            one, right.data.ptr, data_type, *right_steps, left.data.ptr, data_type, *left_steps,
            zero, out.data.ptr, data_type, *out_steps, len(a), compute_type, _DEFAULT_ALGORITHM,
        )
    )  # fmt: skip
    if status:
        advice = ". Free some of the GPU's memory" if status == _ALLOCATION_FAILED else ""
        raise EngineError(f"cuBLAS failed with status {status} on {a.shape} @ {b.shape}{advice}")
