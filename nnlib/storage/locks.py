"""Lock files that the system frees when their holder dies, even by kill -9."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def held(path: Path, wait: bool = False) -> Iterator[bool]:
    """Hold the lock file `path`, and remove it afterwards. Unless `wait`, raise BlockingIOError if another holds it.

    Yield False where the file system has no locks, so that nothing is known of other holders.
    """
    while True:
        with path.open("ab") as file:
            if not _lock(file, wait):
                break
            if _is_at(file, path):  # else the last holder removed it while this one waited
                try:
                    yield True
                finally:
                    path.unlink(missing_ok=True)
                return
    path.unlink(missing_ok=True)
    yield False


@contextlib.contextmanager
def reserving(paths: Iterable[Path]) -> Iterator[None]:
    """Keep other runs from writing these files."""
    with contextlib.ExitStack() as stack:
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(held(path.with_name(f".{path.name}.lock")))
            except BlockingIOError:
                raise FileExistsError(f"another run is writing {path}. Wait for it, or choose another path") from None
        yield


def _lock(file: IO[bytes], wait: bool) -> bool:
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


def _is_at(file: IO[bytes], path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False
