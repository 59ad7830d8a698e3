"""Dispatching each hot kernel from its reference version to the tuned one for the arrays' device."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any, Literal, TypeVar, cast

from numpy import ndarray

from nnlib.common.arrays import is_on_gpu
from nnlib.common.dtypes import FLOAT32
from nnlib.common.forking import postponing_forks
from nnlib.common.start_up import postponing_collection

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
DeviceKind = Literal["cpu", "gpu"]


class Mode(Enum):
    REFERENCE = auto()
    TUNED = auto()
    PREDICTING = auto()
    """Tuned, and no gradient will be taken: rounding may break a tie, or move an exact zero off a kink."""


mode = ContextVar("mode", default=Mode.TUNED)


@contextlib.contextmanager
def using(chosen: Mode) -> Iterator[None]:
    """Set the dispatch mode for this thread, within the block."""
    token = mode.set(chosen)
    try:
        yield
    finally:
        mode.reset(token)


_loaders: dict[DeviceKind, Callable[[], object]] = {}
_tuned: dict[tuple[Callable[..., Any], DeviceKind], Callable[..., Any]] = {}


def implements(kernel: Callable[..., Any], device: DeviceKind) -> Callable[[Kernel], Kernel]:
    """Register a function as the version of a `tunable` kernel for one kind of device."""

    def register(tuned: Kernel) -> Kernel:
        _tuned[kernel, device] = tuned
        return tuned

    return register


def load_on_first_use(device: DeviceKind, load: Callable[[], object]) -> None:
    """Register the function that imports a device's tuned kernels, which would slow down importing nnlib."""
    _loaders[device] = load


@functools.cache
def tuned_version(kernel: Callable[..., Any], device: DeviceKind) -> Callable[..., Any] | None:
    """Return the version of `kernel` that is registered for `device`, importing that device's kernels first."""
    with postponing_forks(), postponing_collection():
        _loaders[device]()
    return _tuned.get((kernel, device))


def _can_run_on_gpu(arguments: tuple[Any, ...]) -> bool:
    array_type = type(arguments[0])
    dtype = arguments[0].dtype
    arrays = (argument for argument in arguments if isinstance(argument, (array_type, ndarray)))
    return dtype.char in "fd" and all(type(a) is array_type and a.dtype == dtype and a.size for a in arrays)


def tunable(reference: Kernel) -> Kernel:
    """Let a kernel call its tuned version: for float32 NumPy arrays, and CuPy arrays of one floating type.

    A tuned version returns NotImplemented for what it cannot do, such as shapes that broadcast or do not fit.
    """
    reference_mode = Mode.REFERENCE

    @functools.wraps(reference)
    def dispatch(*arguments: Any) -> Any:
        tuned = None
        if mode.get() is not reference_mode:
            if type(arguments[0]) is ndarray:
                for a in arguments:  # inline, since this runs for every layer
                    if isinstance(a, ndarray) and (type(a) is not ndarray or a.dtype != FLOAT32 or not a.size):
                        break
                else:
                    tuned = tuned_version(dispatch, "cpu")
            elif is_on_gpu(arguments[0]) and _can_run_on_gpu(arguments):
                tuned = tuned_version(dispatch, "gpu")
        result = tuned(*arguments) if tuned else NotImplemented
        return reference(*arguments) if result is NotImplemented else result

    return cast(Kernel, dispatch)
