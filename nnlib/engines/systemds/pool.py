"""The JVMs that wait for a next call."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator

from nnlib.engines.systemds.jvm import Jvm


class JvmPool:
    """Lends each call a JVM of its own. Those that are idle end with the pool, or after `idle_seconds`.

    It takes no lock, which a fork could orphan: whoever pops a JVM from the dict has it.
    """

    def __init__(self, idle_seconds: float | None) -> None:
        self._idle_seconds = idle_seconds
        self._idle: dict[Jvm, threading.Timer | None] = {}

    @contextlib.contextmanager
    def lend(self, start_jvm: Callable[[], Jvm]) -> Iterator[Jvm]:
        jvm = self._take_idle() or start_jvm()
        # If Python exits now, a daemon thread has it, and would report its end as an error. The watchdog ends it.
        jvm.close.atexit = False
        try:
            yield jvm
        finally:
            jvm.close.atexit = True
            if jvm.is_reusable:
                self._keep(jvm)
            else:
                jvm.close()

    def _take_idle(self) -> Jvm | None:
        while True:
            try:
                jvm, timer = self._idle.popitem()
            except KeyError:
                return None
            if timer:
                timer.cancel()
            if jvm.is_reusable:
                return jvm
            jvm.close()

    def _keep(self, jvm: Jvm) -> None:
        if self._idle_seconds is None:
            self._idle[jvm] = None
            return
        # Weak references, so that the timer keeps no JVM whose nets are gone.
        timer = threading.Timer(self._idle_seconds, _retire, [weakref.ref(self), weakref.ref(jvm)])
        timer.daemon = True
        self._idle[jvm] = timer
        timer.start()

    def close_if_idle(self, jvm: Jvm) -> None:
        with contextlib.suppress(KeyError):
            del self._idle[jvm]
            jvm.close()


def _retire(weak_pool: weakref.ref[JvmPool], weak_jvm: weakref.ref[Jvm]) -> None:
    pool = weak_pool()
    jvm = weak_jvm()
    if pool and jvm:
        pool.close_if_idle(jvm)


_pools: weakref.WeakValueDictionary[Hashable, JvmPool] = weakref.WeakValueDictionary()


def find_pool(settings: Hashable, idle_seconds: float | None) -> JvmPool:
    """Return the pool that all loaded nets share whose JVMs have these settings."""
    return _pools.setdefault(settings, JvmPool(idle_seconds))
