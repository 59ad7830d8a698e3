"""A strict stand-in for CuPy, on NumPy.

The real CuPy imports without a GPU, and is asked which functions, methods and keywords exist. As there, host arrays do
not mix with these, nothing converts implicitly, reductions give arrays of no axes, and results are in row-major order.
"""

import contextlib
import functools
import inspect
import math
import mmap
import re
import sys
from types import MappingProxyType, SimpleNamespace

import cupy as real
import numpy as np
import scipy.special
from cupyx.scipy import special as real_special

from tests.support.gpu import streams
from tests.support.gpu.host_kernels import RawModule

__version__ = real.__version__
__all__ = ["RawModule"]

transfers = []
"""The direction and the count of values of each copy between host and device."""
largest_allocation = math.inf

_PLAIN_RESULTS = {"may_share_memory", "ndim", "result_type", "shape"}
_BINARY = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"}
_BINARY |= {"mod": "remainder", "pow": "power", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
_COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"}
_COMPARISONS |= {"ge": "greater_equal"}
_UNARY = {"neg": "negative", "abs": "absolute", "invert": "invert"}
_signature = functools.cache(inspect.signature)


def _unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return [*map(_unwrap, value)] if isinstance(value, list) else tuple(map(_unwrap, value))
    return value._values if isinstance(value, ndarray) else value


def _wrap(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_wrap, value))
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _call_numpy(function, arguments, keywords):
    arguments, keywords = _unwrap(arguments), {name: _unwrap(value) for name, value in keywords.items()}
    compute = np.errstate(all="ignore")(functools.partial(function, *arguments, **keywords))
    if not streams.is_capturing():
        return _wrap(compute())
    result = _wrap(compute())
    if isinstance(result, ndarray):
        given = [x for x in (getattr(function, "__self__", None), *arguments) if isinstance(x, np.ndarray)]
        values = result._values
        if keywords.get("out") is not None:
            streams.enqueue(compute)
        elif not any(np.may_share_memory(values, x) for x in given):
            streams.enqueue(lambda: np.copyto(values, compute()))
    return result


def _ufunc(function):
    def call(*operands, out=None, dtype=None):
        if odd := [x for x in operands if not isinstance(x, ndarray | np.generic | int | float)]:
            raise TypeError(f"Unsupported type {type(odd[0])}")
        return _call_numpy(function, operands, {"out": out, "dtype": dtype, "order": "C"})

    return call


def _function(name, theirs, ours):
    def call(*arguments, **keywords):
        _signature(theirs).bind(*arguments, **keywords)
        if name in _PLAIN_RESULTS:
            return ours(*_unwrap(arguments), **keywords)
        first = arguments[0][0] if name in ("concatenate", "stack") else arguments[0]
        if name not in ("arange", "full", "ones") and not isinstance(first, ndarray):
            raise TypeError(f"{name} takes one of CuPy's arrays, not {type(first)}")
        result = _call_numpy(ours, arguments, keywords)
        return _in_row_major(result) if name in ("clip", "concatenate", "where") else result

    return call


def _in_row_major(x):
    return _call_numpy(np.asarray, (x,), {"order": "C"})


def _remainder(a, b, **options):
    """CuPy's formula, which for floats is not exact."""
    if np.result_type(a, b).kind != "f":
        return np.remainder(a, b, **options)
    return np.subtract(a, np.floor(a / b) * b, **options)


@functools.cache
def __getattr__(name):
    theirs, ours = getattr(real, name), getattr(np, name)
    if not callable(ours):
        return ours
    if name == "remainder":
        ours = _remainder
    return _ufunc(ours) if isinstance(theirs, real.ufunc) else _function(name, theirs, ours)


class ndarray:
    __slots__ = ("__weakref__", "_values")
    __hash__ = None

    def __init__(self, values):
        if values.dtype.kind not in "biuf" or not values.dtype.isnative or values.itemsize > 8:
            raise ValueError(f"Unsupported dtype {values.dtype}")
        if values.nbytes > largest_allocation and values.dtype != "uint8":
            raise real.cuda.memory.OutOfMemoryError(values.nbytes, 0)
        self._values = values
        if values.base is None:
            streams.note_allocation(values)

    def __getattr__(self, name):
        theirs, values = getattr(real.ndarray, name), self._values
        if name.startswith("_") or name == "flat":  # CuPy's iterator does much less than NumPy's
            raise AttributeError(name)
        if name in ("flags", "data", "device"):
            flags = {kind: values.flags[kind.upper()] for kind in ("c_contiguous", "f_contiguous")}
            data = {"ptr": values.ctypes.data, "itemsize": values.itemsize}
            return SimpleNamespace(**{"flags": flags, "data": data, "device": {"id": 0}}[name])
        if not callable(ours := getattr(values, name)):
            return _wrap(ours)

        def method(*arguments, **keywords):
            known = re.findall(r"(\w+)[=,)]", theirs.__doc__.partition("\n")[0])
            if unknown := set(keywords) - set(known):
                raise TypeError(f"CuPy's {name} takes no {unknown}")
            return _call_numpy(ours, arguments, keywords)

        return method

    def get(self):
        streams.refuse_if_capturing("D2H transfers")
        transfers.append(("down", self.size))
        return self._values.copy()

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, ufunc, method, *operands, **keywords):
        return __getattr__(ufunc.__name__)(*operands, **keywords) if method == "__call__" else NotImplemented

    def __array_function__(self, function, types, arguments, keywords):
        return getattr(sys.modules[__name__], function.__name__)(*arguments, **keywords)

    def __getitem__(self, key):
        index = _index(key)
        return _call_numpy(lambda values: values[index], (self,), {})

    def __setitem__(self, key, value):
        if isinstance(value, list | tuple):
            raise TypeError(f"Unsupported type {type(value)}")
        streams.enqueue(functools.partial(self._values.__setitem__, _index(key), _unwrap(value)))

    def __matmul__(self, other):
        streams.refuse_if_capturing("CuPy's calls of cuBLAS")
        return _in_row_major(_call_numpy(np.matmul, (self, other), {}))

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())


def _index(key):
    """An index may be a host array."""
    return tuple(p if isinstance(p, np.ndarray) else _unwrap(p) for p in (key if type(key) is tuple else (key,)))


def _define_operators():
    for operator, name in (_BINARY | _COMPARISONS | _UNARY).items():
        function = __getattr__(name)
        setattr(ndarray, f"__{operator}__", function)
        if operator in _BINARY:
            setattr(ndarray, f"__r{operator}__", lambda a, b, function=function: function(b, a))
            setattr(ndarray, f"__i{operator}__", lambda a, b, function=function: function(a, b, out=a))


_define_operators()


def array(value, dtype=None, order="K", *, blocking=False):
    if isinstance(value, ndarray):
        return _call_numpy(np.array, (value, dtype), {"order": order})
    streams.refuse_if_capturing("H2D transfers")
    transfers.append(("up", np.size(value)))
    return ndarray(np.array(value, dtype, order=order))


def asarray(value, dtype=None, order=None, *, blocking=False):
    if order == "C":
        return _in_row_major(asarray(value, dtype))
    return value if isinstance(value, ndarray) and value.dtype == (dtype or value.dtype) else array(value, dtype)


def _allocate(shape, dtype):
    """A huge one takes memory only where it is touched."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if size < 2**30:
        return ndarray(np.zeros(shape, dtype))
    unreserved = 0x4000
    return ndarray(np.ndarray(shape, dtype, mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | unreserved)))


def zeros(shape, dtype=float):
    result = _allocate(shape, dtype)
    if streams.is_capturing():
        result[...] = 0
    return result


def empty(shape, dtype=float):
    """Its floats are NaN, which shows a cell that nothing wrote."""
    result = _allocate(shape, dtype)
    if result.dtype != "uint8":  # a workspace
        result._values.reshape(-1).view("uint8")[-(2**26) :] = 255
    return result


def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: None)


class _Device(contextlib.nullcontext):
    id, mem_info, compute_capability = 0, (2**34, 2**34), "90"
    attributes, cublas_handle = MappingProxyType({"MultiProcessorCount": 4}), 1


cuda = SimpleNamespace(
    Device=_Device,
    get_current_stream=streams.get_current_stream,
    Memory=streams.Memory,
    MemoryPointer=streams.MemoryPointer,
    MemoryPool=streams.MemoryPool,
    Stream=streams.Stream,
    using_allocator=streams.using_allocator,
    memory=real.cuda.memory,
    runtime=SimpleNamespace(
        CUDARuntimeError=real.cuda.runtime.CUDARuntimeError,
        driverGetVersion=lambda: 13000,
        getDeviceCount=lambda: 1,
        runtimeGetVersion=lambda: 13000,
    ),
)
lib = SimpleNamespace(
    stride_tricks=SimpleNamespace(
        as_strided=_function("as_strided", real.lib.stride_tricks.as_strided, np.lib.stride_tricks.as_strided)
    )
)

MODULES = {
    "cupy": sys.modules[__name__],
    "cupyx.scipy.special": SimpleNamespace(
        **{name: _ufunc(getattr(scipy.special, name)) for name in ("erf", "erfc") if hasattr(real_special, name)}
    ),
}
"""What to put into `sys.modules`."""
