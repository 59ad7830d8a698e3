"""How many threads a container's CPU quota allows."""

import os
from pathlib import Path

import pytest

from nnlib.common import cpu_quota
from nnlib.engines.cpu import library

V1 = "4:memory:/other\n3:cpuset:/\n2:cpu,cpuacct:/docker/1f\n0::/\n"


@pytest.mark.parametrize(
    ("memberships", "files", "threads", "spins"),
    [
        ("0::/\n", {"cpu.max": "200000 100000"}, 2, True),
        ("0::/\n", {"cpu.max": "150000 100000"}, 2, False),
        ("0::/\n", {"cpu.max": "5000 100000"}, 1, False),
        ("0::/\n", {"cpu.max": "max 100000"}, 64, True),
        ("0::/\n", {"cpu.max": "9000000 100000"}, 64, True),
        ("0::/pods/a:b/c\n", {"pods/a:b/c/cpu.max": "max 100000", "pods/a:b/cpu.max": "30000 10000"}, 3, True),
        (V1, {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4, True),
        (V1, {"cpu/docker/1f/cpu.cfs_quota_us": "50000", "cpu/docker/1f/cpu.cfs_period_us": "10000"}, 5, True),
        (V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64, True),
        (None, {}, 64, True),
    ],
)
def test_the_quota_bounds_the_threads(memberships, files, threads, spins, monkeypatch):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    if memberships:
        Path("cgroup").write_text(memberships)
    monkeypatch.setattr(cpu_quota, "_MEMBERSHIPS", Path("cgroup"))
    monkeypatch.setattr(cpu_quota, "_CGROUPS", Path())
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    monkeypatch.setattr(library, "thread_count", library.thread_count.__wrapped__)
    monkeypatch.delenv("NN2DML_THREADS", raising=False)
    assert (library.thread_count(), library._spin_count() == library._LONG_SPIN) == (threads, spins)
