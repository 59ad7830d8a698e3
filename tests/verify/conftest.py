import runpy
import subprocess
import sys
from types import SimpleNamespace

import pytest

from translator.verify import oracle


@pytest.fixture
def started(monkeypatch):
    """Run the oracles' scripts in this process, which has imported their frameworks already. List those that ran."""
    commands = []

    def run(command, **options):
        commands.append(command)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", command[1:])
            for name, listened in ("keras", "Operation"), ("tf_keras.layers", "Layer"):
                if base := getattr(sys.modules.get(name), listened, None):
                    patch.setattr(base, "__call__", base.__call__)
            runpy.run_path(command[1], run_name="__main__")
        return subprocess.CompletedProcess(command, 0, b"", b"")

    monkeypatch.setattr(oracle, "subprocess", SimpleNamespace(run=run, DEVNULL=None))
    return commands
