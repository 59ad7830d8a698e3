"""What several benchmarks measure, or report, in the same way."""

import statistics
from collections.abc import Callable
from pathlib import Path


def time_round(call: Callable[[], object], seconds: float, clock: Callable[[], float]) -> float:
    """Repeat a call for so many seconds, and return its median time."""
    times: list[float] = []
    while sum(times) < seconds:
        start = clock()
        call()
        times.append(clock() - start)
    return statistics.median(times)


def read_peak_megabytes(process_id: int) -> float:
    status = Path(f"/proc/{process_id}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def describe_target(target: float | None, ratio: float) -> str:
    if not target:
        return ""
    return f"{target}, missed" if ratio < target else str(target)
