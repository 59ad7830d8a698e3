"""One engine on one workload, in a process of its own that waits while the others run."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.cpu import workloads
from benchmarks.measuring import read_peak_megabytes, time_round

ROUND_SECONDS = 0.5
REST_SECONDS = 0.25  # idle thread pools spin for up to 0.2 s


class Worker:
    def __init__(self, workload: str, arguments: tuple[object, ...], answer: Path) -> None:
        """Return once the first result is in `answer`."""
        time.sleep(REST_SECONDS)
        command = [sys.executable, "-m", __name__, workload, json.dumps(arguments), str(answer)]
        start = time.perf_counter()
        self._log = answer.with_suffix(".log")
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )
        self._read_reply()
        self.startup = time.perf_counter() - start

    def _read_reply(self) -> float:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            sys.exit(f"{self._process.args!r} failed:\n{self._log.read_text()}")
        return float(line)

    def run_round(self) -> float:
        """Return the seconds of one call."""
        time.sleep(REST_SECONDS)
        print(file=self._process.stdin, flush=True)
        return self._read_reply()

    def peak_megabytes(self) -> float:
        return read_peak_megabytes(self._process.pid)

    def stop(self) -> None:
        self._process.kill()
        self._process.communicate()


def main(workload: str, arguments: str, answer: str) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # some engines print
    call = getattr(workloads, workload)(*json.loads(arguments))
    np.save(answer, call())
    print(0, file=replies)
    for _ in sys.stdin:
        print(time_round(call, ROUND_SECONDS, time.perf_counter), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
