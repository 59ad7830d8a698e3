"""One run of a JVM in a scratch folder, of which nothing stays behind."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from nnlib.common.errors import EngineError

_ERROR_HEADING = "An Error Occurred"
_LOG_NOISE = re.compile(r"\s*$|\s+(at |\.\.\.)|\S+ \S+ (INFO|WARN) |ANTLR |WARNING: Using incubator")


class Job:
    """A scratch folder and the JVM that runs in it. A watchdog process removes both, however this process ends."""

    def __init__(self, parent: str | os.PathLike[str] | None = None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="nn2dml-", dir=parent)).resolve()
        self.on_line: Callable[[str], None] = lambda line: None
        self._process: subprocess.Popen[bytes] | None = None
        # In a session of its own, so that Ctrl-C does not reach it.
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("watchdog.py"), self.folder],
            stdin=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        assert self._watchdog.stdin
        self._watchdog.stdin.close()
        if self._process:
            self._process.wait()
        self._watchdog.wait()

    def _follow(self, process: subprocess.Popen[bytes], printed: Path) -> int:
        """Pass each line on as it is printed, and return the exit status."""
        pending = ""
        with printed.open(encoding="utf-8", errors="replace") as output:
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
                *lines, pending = (pending + output.read()).split("\n")
                for line in lines:
                    self.on_line(line)
                if process.returncode is not None:
                    return process.returncode

    def run(self, command: Sequence[str], environment: Mapping[str, str]) -> str:
        """Return what a DML script printed, or raise EngineError with the engine's message."""
        printed, logged = self.folder / "stdout", self.folder / "stderr"
        with printed.open("wb") as stdout, logged.open("wb") as stderr:
            self._process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | dict(environment),
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        print(self._process.pid, file=self._watchdog.stdin, flush=True)
        status = self._follow(self._process, printed)
        output, log = (re.sub(r"\x1b\[\d+m", "", path.read_text("utf-8", "replace")) for path in (printed, logged))
        # The status is 0 after most errors.
        if status or _ERROR_HEADING in output or "done" not in output.splitlines():
            raise EngineError(f"SystemDS failed: {_extract_error(output, log, status)}")
        return output


def _extract_error(output: str, log: str, status: int) -> str:
    if _ERROR_HEADING in output:
        # The last line is the cause. The others trace the calls, of which the innermost tells where it arose.
        *trace, cause = output.partition(_ERROR_HEADING)[2].strip(" :\n").splitlines()
        places = re.findall(r"between lines ([1-9]\d*)", "".join(trace))
        parsing = re.findall(r"ERROR api.DMLScript: (.*)", output + log)
        return "\n".join([cause.strip() + (f" (near line {places[-1]} of the script)" if places else ""), *parsing])
    lines = [
        line for line in (output.partition("SystemDS Statistics")[0] + log).splitlines() if not _LOG_NOISE.match(line)
    ]
    return "\n".join([f"it ended with status {status} before the script printed 'done'", *lines[-12:]])
