"""Finding out whether CuPy, a driver and a device are there."""

import contextlib
from typing import Any

from nnlib.common.errors import EngineError

_MIN_CUPY = 14
_INSUFFICIENT_DRIVER, _NO_DEVICE = 35, 100
_MIN_FOR_CUDA_13 = 7, 5
"""The compute capability below which CUDA 13 compiles nothing, though a driver for CUDA 13 still runs such a GPU."""
_GET_CUPY = (
    "In nn2dml's clone, run pip install '.[cuda13]', or '.[cuda12]' if nvidia-smi shows CUDA 12 or a GPU's compute "
    "capability is below 7.5 (V100, P100, GTX 10xx)"
)
# Both wheels own the package `cupy`, and pip would let them overwrite each other.
_GET_CUDA_12 = "Run pip uninstall cupy-cuda13x, and then in nn2dml's clone pip install '.[cuda12]'"
_OR_CPU = "or use engine='cpu'"


def load_cupy() -> Any:
    """Import CuPy and check that it can compute on the current device, or raise EngineError with advice."""
    cupy = _import_cupy()
    _check_device(cupy.cuda.runtime)
    try:
        # CuPy loads its compiler and cuBLAS on first use. Each load asks again, as it may meet another device, or a
        # full one.
        square = cupy.ones((2, 2), "float32")
        float((square @ square + 1)[0, 0])
    except Exception as error:
        raise EngineError(
            f"CuPy finds a GPU, but cannot compute on it: {_one_line(error)}. {_advice(cupy, error)}"
        ) from error
    return cupy


def _advice(cupy: Any, error: Exception) -> str:
    capability = _compute_capability(cupy)
    is_old = capability is not None and capability < _MIN_FOR_CUDA_13
    if capability and is_old and not _is_for_cuda_12(cupy):
        return f"Its compute capability is {capability[0]}.{capability[1]}, and CUDA 13 needs 7.5. {_GET_CUDA_12}"
    if isinstance(error, MemoryError) or "alloc" in str(error).lower():
        return "Free some of its memory"
    if is_old:
        return f"See that CUDA 12's libraries are there, as pip install '.[cuda12]' brings them, {_OR_CPU}"
    return _GET_CUPY


def _compute_capability(cupy: Any) -> tuple[int, int] | None:
    """Return the compute capability of the current GPU, which is the one that failed, or None."""
    with contextlib.suppress(Exception):  # what is broken may not answer
        return divmod(int(cupy.cuda.Device().compute_capability), 10)
    return None


def _is_for_cuda_12(cupy: Any) -> bool:
    with contextlib.suppress(Exception):
        return cupy.cuda.runtime.runtimeGetVersion() // 1000 == 12
    return False


def _import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        cause = "is not installed" if is_absent else f"does not load: {_one_line(error.__cause__ or error)}"
        raise EngineError(f"the GPU engine needs CuPy, which {cause}. {_GET_CUPY}") from error
    if int(cupy.__version__.partition(".")[0]) < _MIN_CUPY:
        raise EngineError(f"the GPU engine needs CuPy {_MIN_CUPY} or later, not {cupy.__version__}. {_GET_CUPY}")
    return cupy


def _check_device(runtime: Any) -> None:
    no_device = f"there is no CUDA device. See that nvidia-smi lists one and CUDA_VISIBLE_DEVICES names it, {_OR_CPU}"
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status == _NO_DEVICE:
            raise EngineError(no_device) from error
        if not (driver := runtime.driverGetVersion()):
            raise EngineError(f"there is no NVIDIA driver. Install one, {_OR_CPU}") from error
        if error.status == _INSUFFICIENT_DRIVER:
            # A newer driver is no way out for a GPU that CUDA 13 has dropped, and this one cannot be asked which it is.
            way_out = _GET_CUDA_12 if driver // 1000 == 12 else f"Update it. {_GET_CUPY}"
            raise EngineError(
                f"the NVIDIA driver, for CUDA {driver // 1000}.{driver % 1000 // 10}, is too old for this CuPy. "
                f"{way_out}"
            ) from error
        raise EngineError(
            f"the NVIDIA driver does not start: {_one_line(error)}. Check nvidia-smi, {_OR_CPU}"
        ) from error
    if not count:
        raise EngineError(no_device)


def _one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:200].rstrip(".")
