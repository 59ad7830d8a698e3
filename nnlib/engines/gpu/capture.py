"""Capturing some work as a CUDA graph, which one call replays without Python.

A graph holds addresses. So it owns a pool for all that the work allocates, and its inputs are copied in.
CuPy raises if the work copies anything to or from the host, so nothing that Python decided can depend on a value.
"""

import contextlib
import functools
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from nnlib.common.arrays import Array, namespace

Results = TypeVar("Results")
PLAIN_CALLS = 2
"""The calls before a capture. The first compiles the kernels, and a shape that comes only twice repays no capture."""

_kept: ContextVar[list[Any] | None] = ContextVar("kept", default=None)
_retired_pools: deque[tuple[Any, Any]] = deque()
"""Each with its device. CuPy never frees the cached blocks of a pool that is dropped."""


class CaptureError(Exception):
    """The work needs the host, or too much memory."""


def refuse_capture() -> None:
    """Keep work out of any graph, since its kernels' arguments differ from call to call."""
    if _kept.get() is not None:
        raise CaptureError


def keep_alive(constant: Array) -> Array:
    """Note memory from a cache, which might drop it while a graph still reads it."""
    if (kept := _kept.get()) is not None:
        kept.append(constant)
    return constant


def are_identical(replayed: Iterable[Any], plain: Iterable[Any]) -> bool:
    """Whether a first replay gave what Python's calls did. A graph silently lacks any work on another stream."""
    return all(
        a is b if a is None or b is None else a.shape == b.shape and bool(((a == b) | ((a != a) & (b != b))).all())
        for a, b in zip(replayed, plain, strict=True)
    )


def free_retired_pools() -> None:
    """Free the memory of graphs that are gone. A pool waits for the next call while an array of its own lives."""
    with contextlib.suppress(IndexError):  # another thread took the last
        for _ in range(len(_retired_pools)):
            pool, device = _retired_pools.popleft()
            with device:
                pool.free_all_blocks()
                if pool.total_bytes():
                    _retired_pools.append((pool, device))


def _allocate_block(xp: Any, size: int) -> Any:
    """A pool that runs out of memory drops its cached blocks, though the kernels captured so far use them."""
    return xp.cuda.MemoryPointer(keep_alive(xp.cuda.Memory(size)), 0)


@contextlib.contextmanager
def _using_new_stream(xp: Any) -> Iterator[Any]:
    previous = xp.cuda.get_current_stream()
    try:
        with xp.cuda.Stream(non_blocking=True) as stream:
            yield stream
    finally:
        previous.use()  # `with` forgets a stream that the caller chose by `use`


class CapturedWork(Generic[Results]):
    def __init__(self, work: Callable[[list[Array]], Results], examples: Sequence[Array]) -> None:
        """Capture `work` for inputs like `examples`. Nothing is computed yet."""
        xp = namespace(examples[0])
        device = xp.cuda.Device()
        _ = device.cublas_handle  # each thread creates its own on first use, which must not fall into a capture
        self._pool = xp.cuda.MemoryPool(functools.partial(_allocate_block, xp))
        weakref.finalize(self, _retired_pools.append, (self._pool, device))
        self._kept: list[Any] = []
        token = _kept.set(self._kept)
        try:
            with xp.cuda.using_allocator(self._pool.malloc), _using_new_stream(xp) as stream:
                self._inputs = [xp.empty_like(x) for x in examples]
                stream.begin_capture()
                try:
                    self.results = work(self._inputs)
                finally:
                    self._graph = stream.end_capture()
        except (RuntimeError, MemoryError) as error:
            raise CaptureError from error
        finally:
            _kept.reset(token)

    @property
    def bytes(self) -> int:
        return self._pool.total_bytes()

    def takes(self, inputs: Sequence[Any]) -> bool:
        pairs = zip(inputs, self._inputs, strict=True)
        return all(type(x) is type(own) and x.shape == own.shape and x.dtype == own.dtype for x, own in pairs)

    def replay(self, inputs: Sequence[Array]) -> Results:
        """Run on the current stream. The results are the graph's own arrays, which the next call overwrites."""
        for x, own in zip(inputs, self._inputs, strict=True):
            own[...] = x
        self._graph.launch()
        return self.results
