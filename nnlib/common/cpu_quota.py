"""How many cores this process may keep busy."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def available_cores() -> float:
    """Return the cores that it may run on, or its CPU quota if that is less. A quota may be a fraction."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *map(_read_quota, _control_groups())])


def _control_groups() -> Iterator[Path]:
    """Yield the process's cgroups and their ancestors. A container sees its own as the root, whatever is listed."""
    memberships = _MEMBERSHIPS.read_text("utf-8", "surrogateescape") if os.access(_MEMBERSHIPS, os.R_OK) else ""
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            root = _CGROUPS / "cpu" if controllers else _CGROUPS
            group = PurePosixPath(path.lstrip("/"))
            yield from (root / each for each in (group, *group.parents))


def _read_quota(group: Path) -> float:
    """Return a cgroup's CPU quota in cores. Version 2 has the quota and its period in one file, version 1 in two."""
    files = [group / name for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    readable = [file for file in files if os.access(file, os.R_OK)]
    match [word for file in readable for word in file.read_text().split()]:
        case [quota, period] if quota.isdecimal():  # no limit is "max" or -1
            return int(quota) / int(period)
    return math.inf
