"""Making a fork wait while another thread is where it would hang the parent or the child."""

# Its own fork hook stops the pool that compiles the kernels. The newest hook runs first, and that must be ours.
import concurrent.futures.thread  # noqa: F401
import contextlib
import os
import threading
from collections.abc import Iterator

_changed = threading.Condition()
_inside: list[int] = []
_forking: set[int] = set()


@contextlib.contextmanager
def postponing_forks() -> Iterator[None]:
    """Surround a late import, a call into LLVM or one into BLAS. Any number of threads may be inside at once.

    A child would inherit the locks of the first two, and OpenBLAS waits for ever if a fork stops its threads at work.
    """
    thread = threading.get_ident()
    with _changed:
        while _forking and thread not in _inside:
            _changed.wait()
        _inside.append(thread)
    try:
        yield
    finally:
        with _changed:
            _inside.remove(thread)
            if _forking:
                _changed.notify_all()


def _before_fork() -> None:
    _changed.acquire()
    _forking.add(threading.get_ident())
    _changed.wait_for(lambda: _forking.issuperset(_inside))


def _in_parent() -> None:
    _forking.discard(threading.get_ident())
    _changed.notify_all()
    _changed.release()


def _in_child() -> None:
    _forking.clear()
    _changed.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
