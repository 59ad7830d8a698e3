"""One JVM for many runs of SystemDS. A short run spends most of its time on loading and compiling Java classes."""

import subprocess
from pathlib import Path

from nnlib.engines.systemds.job import Job

MAIN = "org.apache.sysds.api.DMLScript"
SERVER = Path(__file__).with_name("SharedJvm.java")
_run_in_own_jvm = Job.run


class SharedJvm:
    """Starts at the first run, with the options that the engine gives that run."""

    def __init__(self, folder):
        self._folder = folder
        self._process = None

    def run(self, job, command, environment):
        """Stand in for `Job.run`."""
        is_spark = "--master" in command
        if is_spark or any(word.startswith("-Xmx") for word in command):
            return _run_in_own_jvm(job, command, environment)
        place = command.index(MAIN)
        self._process = self._process or self._start(command[:place])
        arguments = command[place + 1 :]
        config = arguments.index("-config") + 1
        arguments[config] = job.folder / arguments[config]  # the only path that Hadoop does not resolve
        printed = self._folder / "printed"
        try:
            print(job.folder, printed, *arguments, sep="\0", file=self._process.stdin, flush=True)
            assert self._process.stdout.readline() == "finished\n", "the shared JVM has ended"
        except BaseException:
            self.close()
            raise
        # The engine still follows the output and judges it.
        return _run_in_own_jvm(job, ["cat", printed], environment)

    def _start(self, java):
        command = [word for word in java if not word.startswith("-Dnn2dml.script=")]
        command.append(SERVER)
        return subprocess.Popen(
            command, cwd=self._folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
        )

    def close(self):
        process, self._process = self._process, None
        if process:
            process.kill()
            process.communicate()
