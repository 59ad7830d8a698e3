"""CUDA's streams and graphs for the stand-in. Captured work is put off, and runs on the same addresses each time."""

import contextlib
import weakref
from types import SimpleNamespace

_captured = None
_pool = None
replays = []
"""The count of operations in each graph that was launched."""
pools = []
"""As in CuPy, dropping a pool does not free its blocks."""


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
    if _pool is not None:
        _pool.allocated.append(weakref.ref(_pool.allocator(values.nbytes).mem))
        _pool.blocks.append(values)


class Memory:
    def __init__(self, size):
        self.size = size


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem = mem


class MemoryPool:
    def __init__(self, allocator):
        self.allocator = allocator
        self.allocated = []
        """Weak references to the allocator's results, which a pool drops if it runs out of memory."""
        self.blocks = []
        self.malloc = weakref.ref(self)
        pools.append(self)

    def free_all_blocks(self):
        references = [weakref.ref(block) for block in self.blocks]
        self.blocks.clear()
        self.blocks += [reference() for reference in references if reference() is not None]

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

    def __enter__(self):
        _entered.append(self)
        return self.use()

    def __exit__(self, *_):
        assert not is_capturing()
        _entered.pop()
        _entered[-1].use()

    def use(self):
        global _current
        _current = self
        return self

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


_current = Stream()
_entered = [_current]


def get_current_stream():
    return _current
