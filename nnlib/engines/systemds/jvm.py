"""A JVM that runs one DML script after another, in a scratch folder of which nothing stays behind."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from nnlib.common.errors import EngineError
from nnlib.common.forking import postponing_forks
from nnlib.engines.systemds.staged_weights import StagedWeights

MakeCommand = Callable[[Path], tuple[Sequence[str], Mapping[str, str]]]
"""Given the JVM's folder, it returns the command that starts ScriptRunner.java, and what to add to the environment."""

_END_OF_RUN = b"\0\n"
_COLOUR = re.compile(r"\x1b\[\d+m")
_ERROR_HEADING = "An Error Occurred"
_STACK_TRACE = re.compile(r"\s*$|\s+(at \S+\(|\.\.\.)|Driver stacktrace")
_LOG_NOISE = re.compile(rf"{_STACK_TRACE.pattern}|\S+ \S+ (INFO|WARN) |ANTLR |WARNING: Using incubator")

_running: weakref.WeakSet["Jvm"] = weakref.WeakSet()


class Jvm:
    """It takes requests through a pipe and files that only this user can open.

    It ends when it is closed or collected. A watchdog process ends it and removes the folder, however Python ends.
    """

    def __init__(self, scratch: Path | None, make_command: MakeCommand) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="nn2dml-", dir=scratch)).resolve()
        self.weights = StagedWeights(self.folder)
        self._log = self.folder / "stderr"
        self._is_ready = True
        with postponing_forks():
            # Both are in sessions of their own, so that Ctrl-C does not reach them.
            self._watchdog = subprocess.Popen(
                [sys.executable, "-I", "-S", Path(__file__).with_name("watchdog.py"), self.folder],
                stdin=subprocess.PIPE,
                start_new_session=True,
            )
            try:
                self._process = self._start_process(*make_command(self.folder))
            except BaseException:
                self._watchdog.communicate()
                raise
            self.close = weakref.finalize(self, _stop_processes, self._watchdog, self._process, os.getpid())
            _running.add(self)
        _send_line(self._watchdog, str(self._process.pid))

    def _start_process(self, command: Sequence[str], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
        # Python spells paths in UTF-8 even in the C locale, where Java would use ASCII.
        locale = {"LC_ALL": "C.UTF-8"} if sys.flags.utf8_mode else {}
        # Spark logs between runs too, when nobody would empty a pipe.
        with self._log.open("ab") as log:
            return subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | locale | dict(environment),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )

    @property
    def is_reusable(self) -> bool:
        """A run that failed or was interrupted may have left SystemDS in any state."""
        return self._is_ready and self._process.poll() is None and self._log.exists()

    def run(self, arguments: Sequence[str], on_line: Callable[[str], None]) -> str:
        """Run SystemDS's command line. Return what it printed, or raise EngineError with the engine's message."""
        assert self._process.stdout
        self._is_ready = False
        with contextlib.suppress(BrokenPipeError):  # its output says why it has ended
            _send_line(self._process, "\0".join(arguments))
        lines = []
        status = 0
        for printed in self._process.stdout:
            if printed == _END_OF_RUN:
                break
            lines.append(_COLOUR.sub("", printed.decode(errors="replace")).removesuffix("\n"))
            on_line(lines[-1])
        else:
            status = self._process.wait()
        output = "\n".join(lines)
        if status or _ERROR_HEADING in output or "done" not in lines:
            log = _COLOUR.sub("", self._log.read_text("utf-8", "replace"))
            raise EngineError(f"SystemDS failed: {_extract_error(output, log, status)}")
        os.truncate(self._log, 0)
        self._is_ready = True
        return output

    def disown(self) -> None:
        """Leave it to the parent of this forked process. The watchdog waits until every copy of its pipe is closed."""
        self._is_ready = False
        for process in self._watchdog, self._process:
            assert process.stdin
            process.stdin.close()


def _send_line(process: subprocess.Popen[bytes], line: str) -> None:
    """Write past the pipe's buffer, whose lock and content a forked process would inherit."""
    assert process.stdin
    os.write(process.stdin.fileno(), os.fsencode(line) + b"\n")


def _stop_processes(watchdog: subprocess.Popen[bytes], process: subprocess.Popen[bytes], owner_pid: int) -> None:
    assert watchdog.stdin
    watchdog.stdin.close()
    if os.getpid() == owner_pid:  # a forked process may collect its copy even before it disowns it
        process.communicate()
        watchdog.wait()


def _extract_error(output: str, log: str, status: int) -> str:
    if _ERROR_HEADING in output:
        # The last line is the cause. The others trace the calls, of which the innermost tells where it arose.
        report = output.partition(_ERROR_HEADING)[2].strip(" :\n").splitlines()
        *trace, cause = (line for line in report if not _STACK_TRACE.match(line))
        places = re.findall(r"between lines ([1-9]\d*)", "".join(trace))
        parsing = re.findall(r"ERROR api.DMLScript: (.*)", f"{output}\n{log}")
        return "\n".join([cause.strip() + (f" (near line {places[-1]} of the script)" if places else ""), *parsing])
    printed = [*output.partition("SystemDS Statistics")[0].splitlines(), *log.splitlines()]
    lines = [line for line in printed if not _LOG_NOISE.match(line)]
    return "\n".join([f"it ended with status {status} before the script printed 'done'", *lines[-12:]])


def _disown_all() -> None:
    for jvm in _running:
        jvm.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
