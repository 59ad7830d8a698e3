"""The one place where a hot kernel's reference version gives way to a tuned one."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from enum import Enum, auto
from importlib.util import find_spec
from typing import Any, TypeVar, cast

import numpy as np
from numpy import ndarray

from nnlib.common.arrays import is_on_gpu
from nnlib.common.forking import postponing_forks

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
_FLOAT32 = np.dtype("float32")


class Mode(Enum):
    REFERENCE = auto()
    TUNED = auto()
    PREDICTING = auto()
    """Tuned, and no gradient will be taken: rounding may break a tie, or move an exact zero off a kink."""


mode = ContextVar("mode", default=Mode.TUNED)


@contextlib.contextmanager
def using(chosen: Mode) -> Iterator[None]:
    token = mode.set(chosen)
    try:
        yield
    finally:
        mode.reset(token)


@functools.cache
def twin(reference: Callable[..., Any], engine: str) -> Callable[..., Any]:
    """Return the function of the same name and module in `nnlib.<engine>.tuned`, or without one `reference`."""
    module = reference.__module__.replace("reference", f"engines.{engine}.tuned").replace(
        "nnlib.training", f"nnlib.engines.{engine}.tuned"
    )
    with postponing_forks():
        return getattr(importlib.import_module(module), reference.__name__) if find_spec(module) else reference


def _suit_gpu(arguments: tuple[Any, ...]) -> bool:
    kind, dtype = type(arguments[0]), arguments[0].dtype
    arrays = (argument for argument in arguments if isinstance(argument, (kind, ndarray)))
    return dtype.char in "fd" and all(type(a) is kind and a.dtype == dtype and a.size for a in arrays)


def tunable(reference: Kernel) -> Kernel:
    """Call the `twin` for plain float32 NumPy arrays, and for CuPy arrays that are all float32 or all float64.

    That returns NotImplemented for what it has no kernel for, such as shapes that broadcast or do not fit.
    """
    plain = Mode.REFERENCE

    @functools.wraps(reference)
    def dispatch(*arguments: Any) -> Any:
        result = NotImplemented
        if mode.get() is not plain:
            if type(arguments[0]) is ndarray:
                for a in arguments:  # inline, since this runs for every layer
                    if isinstance(a, ndarray) and (type(a) is not ndarray or a.dtype != _FLOAT32 or not a.size):
                        break
                else:
                    result = twin(reference, "cpu")(*arguments)
            elif is_on_gpu(arguments[0]) and _suit_gpu(arguments):
                result = twin(reference, "gpu")(*arguments)
        return reference(*arguments) if result is NotImplemented else result

    return cast(Kernel, dispatch)
