"""Running the comparisons of the GPU with the CPU.

Most of the time goes to CuPy compiling a kernel for each array expression, so several processes share the work.
"""

import contextlib
import multiprocessing
import os
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from tests.support.gpu import kernel_checks, model_checks

_MOST_PROCESSES, _BYTES_PER_PROCESS = 8, 2**30
_GROUPS = kernel_checks.GROUPS | model_checks.GROUPS
_HUGE = "More than 2^31 values"


class Outcome(NamedTuple):
    name: str
    error: float = 0.0
    """As a share of the tolerance."""
    failure: str = ""


def _run(name: str, check: Callable[[], float]) -> Outcome:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        try:
            return Outcome(name, check())
        except Exception:  # one run should show every fault
            return Outcome(name, failure=traceback.format_exc(limit=-4))


def _run_listed(group: str, name: str) -> Outcome:
    return _run(name, _GROUPS[group][name])


def run_groups(free_bytes: int, seconds: float) -> Iterator[tuple[str, list[Outcome]]]:
    """Yield each group of checks. One that has not ended after `seconds` fails."""
    deadline = time.monotonic() + seconds
    processes = max(1, min(os.cpu_count() or 1, _MOST_PROCESSES, free_bytes // _BYTES_PER_PROCESS))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with multiprocessing.get_context("spawn").Pool(processes) as pool:
        started = {
            group: {name: pool.apply_async(_run_listed, (group, name)) for name in checks}
            for group, checks in _GROUPS.items()
        }
        for group, jobs in started.items():
            for job in jobs.values():
                job.wait(max(deadline - time.monotonic(), 0))
            late = f"It had not ended after {seconds:.0f} s. CuPy keeps what it has compiled, so run the command again."
            yield group, [job.get() if job.ready() else Outcome(name, failure=late) for name, job in jobs.items()]
    names = kernel_checks.HUGE if free_bytes > kernel_checks.HUGE_BYTES else []
    yield _HUGE, [_run(name, partial(kernel_checks.past_31_bits, name)) for name in names]
