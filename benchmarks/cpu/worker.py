"""One engine on one workload, in a process of its own that waits while the others run."""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.cpu import workloads
from benchmarks.layers import Call

ROUND_SECONDS = 0.5
REST_SECONDS = 0.25  # idle thread pools spin for up to 0.2 s


class Worker:
    def __init__(self, workload: str, arguments: tuple[object, ...], answer: Path) -> None:
        """Return once the first result is in `answer`."""
        time.sleep(REST_SECONDS)
        command = [sys.executable, "-m", __name__, workload, json.dumps(arguments), str(answer)]
        start, pipe = time.perf_counter(), subprocess.PIPE
        self._log = answer.with_suffix(".log")
        with self._log.open("w") as log:
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True)
        self._reply()
        self.startup = time.perf_counter() - start

    def _reply(self) -> float:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            sys.exit(f"{self._process.args!r} failed:\n{self._log.read_text()}")
        return float(line)

    def seconds(self) -> float:
        """Run one round."""
        time.sleep(REST_SECONDS)
        print(file=self._process.stdin, flush=True)
        return self._reply()

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    def stop(self) -> None:
        self._process.kill()
        self._process.communicate()


def _round(call: Call) -> float:
    times: list[float] = []
    while sum(times) < ROUND_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main(workload: str, arguments: str, answer: str) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # some engines print
    call = getattr(workloads, workload)(*json.loads(arguments))
    np.save(answer, call())
    print(0, file=replies)
    for _ in sys.stdin:
        print(_round(call), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
