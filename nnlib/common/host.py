"""Handing the results of layers that run on the host to the device on which the rest of a script runs."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from nnlib.common.arrays import Array

_namespace: ContextVar[Any] = ContextVar("namespace", default=np)


@contextlib.contextmanager
def sending_to(xp: Any) -> Iterator[None]:
    """Name the module of the device's arrays. Text has no device, so a layer cannot tell that from its input."""
    token = _namespace.set(xp)
    try:
        yield
    finally:
        _namespace.reset(token)


def to_device(array: Array) -> Array:
    return _namespace.get().asarray(array)
