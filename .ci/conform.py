"""Check corpus cases with the corpus's own runner, all in this process.

    python .ci/conform.py RUNNER [the runner's arguments]

Left to itself, the runner starts two Pythons for each case, and their imports take most of its time.
"""

import contextlib
import importlib.util
import subprocess
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace

from click.testing import CliRunner

from translator import cli


def run_command(command, cwd=".", **_):
    """Stand in for `subprocess.run` of one of our commands. An uncaught exception fails the case."""
    program, *arguments = command
    with contextlib.chdir(cwd):
        result = CliRunner().invoke(getattr(cli, Path(program).name), list(map(str, arguments)), catch_exceptions=False)
    return subprocess.CompletedProcess(command, result.exit_code, result.stdout, result.stderr)


def load_runner(path):
    spec = importlib.util.spec_from_file_location("runner", path)
    runner = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(runner)
    return runner


def main():
    runner = load_runner(sys.argv.pop(1))

    def find_fault(folder, engine, commands):
        try:
            runner.check(folder, engine, commands)
        except Exception:
            return traceback.format_exc()
        return None

    runner.subprocess = SimpleNamespace(run=run_command)
    runner.fault = find_fault
    # No threads: they would share the working folder and the captured output.
    runner.ThreadPoolExecutor = lambda jobs: contextlib.nullcontext(SimpleNamespace(map=map))
    runner.main()


if __name__ == "__main__":
    main()
