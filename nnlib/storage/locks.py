"""Lock files that the system frees when their holder dies, even by kill -9."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def hold_lock(path: Path, wait: bool = False) -> Iterator[bool]:
    """Hold the lock file `path`, and remove it afterwards. Unless `wait`, raise BlockingIOError if another holds it.

    Yield False where the file system has no locks, so that nothing is known of other holders.
    """
    while True:
        with path.open("ab") as file:
            if not _try_flock(file, wait):
                break
            if _is_same_file(file, path):  # else the last holder removed it while this one waited
                try:
                    yield True
                finally:
                    path.unlink(missing_ok=True)
                return
    path.unlink(missing_ok=True)
    yield False


@contextlib.contextmanager
def reserve_files(paths: Iterable[Path]) -> Iterator[None]:
    """Lock these files, so that other runs cannot write them."""
    with contextlib.ExitStack() as stack:
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(hold_lock(path.with_name(f".{path.name}.lock")))
            except BlockingIOError:
                raise FileExistsError(f"another run is writing {path}. Wait for it, or choose another path") from None
        yield


def _try_flock(file: IO[bytes], wait: bool) -> bool:
    """Lock a file. Return False where the system or the file system has no locks."""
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


def _is_same_file(file: IO[bytes], path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False
