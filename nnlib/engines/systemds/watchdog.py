"""Run as a script: when stdin closes, stop the process groups that it listed, and remove the folder named in argv.

Stdin closes however the parent ends, so nothing is left behind even if that is killed.
"""

import contextlib
import os
import shutil
import signal
import sys
import time

_GRACE_SECONDS = 5


def _stop(group: int) -> None:
    """Ask first, so that Spark can take its job off the cluster."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < deadline:
            os.killpg(group, 0)
            time.sleep(0.02)
        os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    for word in sys.stdin.read().split():
        _stop(int(word))
    shutil.rmtree(sys.argv[1], ignore_errors=True)
