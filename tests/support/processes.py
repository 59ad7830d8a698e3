"""Watching other processes, through Linux's /proc."""

import contextlib
import time
from pathlib import Path

PATIENCE_SECONDS = 300


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def find_jvms(folder):
    """Return the ids of the Java processes whose working folder lies right in `folder`."""
    ids = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            if (process / "cwd").readlink().parent == Path(folder).resolve() and (
                process / "exe"
            ).readlink().name == "java":
                ids.add(int(process.name))
    return ids


def count_listening_sockets(process_id):
    """Of TCP, and of UDP, where each socket counts."""
    process = Path(f"/proc/{process_id}")
    own = {str(path.readlink()) for path in (process / "fd").iterdir()}
    count = 0
    for table in [*process.glob("net/tcp*"), *process.glob("net/udp*")]:
        for line in table.read_text().splitlines()[1:]:
            fields = line.split()
            is_listening = table.name.startswith("udp") or fields[3] == "0A"
            count += is_listening and f"socket:[{fields[9]}]" in own
    return count
