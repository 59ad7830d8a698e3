"""Finding out whether CuPy, a driver and a device are there."""

from typing import Any

from nnlib.errors import EngineError

_LEAST_CUPY = 14
_INSUFFICIENT_DRIVER, _NO_DEVICE = 35, 100
_GET_CUPY = "In nn2dml's clone, run pip install '.[cuda13]', or '.[cuda12]' if nvidia-smi shows CUDA 12"
_OR_CPU = "or use engine='cpu'"


def working_cupy() -> Any:
    cupy = _imported()
    _check_device(cupy.cuda.runtime)
    try:
        # CuPy loads its compiler and cuBLAS on first use. Each load asks again, as it may meet another device, or a
        # full one.
        square = cupy.ones((2, 2), "float32")
        float((square @ square + 1)[0, 0])
    except Exception as error:
        raise EngineError(
            f"CuPy finds a GPU, but cannot compute on it: {_one_line(error)}. {_advice(error)}"
        ) from error
    return cupy


def _advice(error: Exception) -> str:
    is_full = isinstance(error, MemoryError) or "alloc" in str(error).lower()
    return "Free some of its memory" if is_full else _GET_CUPY


def _imported() -> Any:
    try:
        import cupy
    except ImportError as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        cause = "is not installed" if is_absent else f"does not load: {_one_line(error.__cause__ or error)}"
        raise EngineError(f"the GPU engine needs CuPy, which {cause}. {_GET_CUPY}") from error
    if int(cupy.__version__.partition(".")[0]) < _LEAST_CUPY:
        raise EngineError(f"the GPU engine needs CuPy {_LEAST_CUPY} or later, not {cupy.__version__}. {_GET_CUPY}")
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
            raise EngineError(
                f"the NVIDIA driver, for CUDA {driver // 1000}.{driver % 1000 // 10}, is too old for this CuPy. "
                "Update it, or install the CuPy for that CUDA instead: the extras are cuda12 and cuda13"
            ) from error
        raise EngineError(
            f"the NVIDIA driver does not start: {_one_line(error)}. Check nvidia-smi, {_OR_CPU}"
        ) from error
    if not count:
        raise EngineError(no_device)


def _one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:200].rstrip(".")
