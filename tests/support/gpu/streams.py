"""CUDA's streams and graphs for the stand-in. Captured work is put off, and runs on the same addresses each time."""

import contextlib
import weakref
from types import SimpleNamespace

_captured = None
_pool = None
replays = []
"""The count of operations in each graph that was launched."""


def is_capturing():
    return _captured is not None


def enqueue(work):
    if is_capturing():
        _captured.append(work)
    else:
        work()


def refuse_if_capturing(what):
    if is_capturing():
        raise RuntimeError(f"the current stream is capturing, so {what} are disallowed")


def note_allocation(values):
    """Memory lives as long as its pool."""
    if _pool is not None:
        _pool.blocks.append(values)
    return values


class MemoryPool:
    def __init__(self):
        self.blocks = []
        self.malloc = weakref.ref(self)

    def total_bytes(self):
        return sum(block.nbytes for block in self.blocks if block.dtype != "uint8")


@contextlib.contextmanager
def using_allocator(malloc):
    global _pool
    _pool = malloc()
    try:
        yield
    finally:
        _pool = None


class Stream(contextlib.AbstractContextManager):
    ptr = 0

    def __init__(self, non_blocking=False):
        pass

    def __exit__(self, *_):
        assert not is_capturing()

    def synchronize(self):
        refuse_if_capturing("waits")

    def begin_capture(self):
        global _captured
        _captured = []

    def end_capture(self):
        global _captured
        operations, _captured = _captured, None

        def launch():
            replays.append(len(operations))
            for operation in operations:
                operation()

        return SimpleNamespace(launch=launch)
