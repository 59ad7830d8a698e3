"""The engines, which run a folder's scripts: Python on a CPU or GPU, and DML on SystemDS."""

from types import ModuleType

from nnlib.common import dispatch


def _import_cpu_kernels() -> ModuleType:
    from nnlib.engines.cpu import tuned

    return tuned


def _import_gpu_kernels() -> ModuleType:
    from nnlib.engines.gpu import tuned

    return tuned


dispatch.load_on_first_use("cpu", _import_cpu_kernels)
dispatch.load_on_first_use("gpu", _import_gpu_kernels)
