"""Keeping the garbage collector out of a new process's way to its first answer."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def postponing_collection() -> Iterator[None]:
    """For imports and tracing. Nearly all that they make lasts, so collecting on the way only takes time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
