"""The one place where a hot kernel's reference version gives way to a tuned one."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any, TypeVar, cast

import numpy as np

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


def tunable(reference: Kernel) -> Kernel:
    """For plain float32 NumPy arrays, call the function of the same name and module in `nnlib.cpu.tuned`.

    That returns NotImplemented for what it has no kernel for, such as shapes that broadcast or do not fit.
    """
    tuned: Callable[..., Any] | None = None
    plain = Mode.REFERENCE

    @functools.wraps(reference)
    def dispatch(*arguments: Any) -> Any:
        nonlocal tuned
        if mode.get() is plain or not isinstance(arguments[0], np.ndarray):
            return reference(*arguments)
        for argument in arguments:
            if isinstance(argument, np.ndarray) and (
                type(argument) is not np.ndarray or argument.dtype != _FLOAT32 or not argument.size
            ):
                return reference(*arguments)
        if not tuned:
            module = importlib.import_module(reference.__module__.replace("reference", "cpu.tuned"))
            tuned = getattr(module, reference.__name__)
        result = tuned(*arguments)
        return reference(*arguments) if result is NotImplemented else result

    return cast(Kernel, dispatch)
