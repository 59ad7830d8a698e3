"""Delaying a fork while another thread runs code in which a fork would deadlock the parent or the child."""

import contextlib
import os
import threading
from collections.abc import Iterator

_condition = threading.Condition()
_threads_inside: list[int] = []
_forking_threads: set[int] = set()


@contextlib.contextmanager
def postponing_forks() -> Iterator[None]:
    """Make forks wait for the block: a late import, or a call into LLVM or BLAS. Many threads may be inside at once.

    A child would inherit the locks of the first two, and OpenBLAS waits for ever if a fork stops its threads at work.
    """
    thread = threading.get_ident()
    with _condition:
        while _forking_threads and thread not in _threads_inside:
            _condition.wait()
        _threads_inside.append(thread)
    try:
        yield
    finally:
        with _condition:
            _threads_inside.remove(thread)
            if _forking_threads:
                _condition.notify_all()


def _before_fork() -> None:
    _condition.acquire()
    _forking_threads.add(threading.get_ident())
    _condition.wait_for(lambda: _forking_threads.issuperset(_threads_inside))


def _after_fork_in_parent() -> None:
    _forking_threads.discard(threading.get_ident())
    _condition.notify_all()
    _condition.release()


def _after_fork_in_child() -> None:
    _forking_threads.clear()
    _condition.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
