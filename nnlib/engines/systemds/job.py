"""One run of a DML script: its files, and SystemDS's command line."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self
from xml.sax.saxutils import escape

from nnlib.common.arrays import Array
from nnlib.common.params import Snapshot
from nnlib.engines.systemds.jvm import Jvm

_log = logging.getLogger("nnlib")


class Job:
    """A folder for one run's inputs and results, within that of its JVM. It is removed after the `with` block."""

    def __init__(self, jvm: Jvm, has_executors: bool) -> None:
        self._jvm = jvm
        self._has_executors = has_executors
        self.folder = Path(tempfile.mkdtemp(prefix="job", dir=jvm.folder))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def stage_weights(self, params: Mapping[str, Array], files: Mapping[str, str]) -> Path:
        """Return a folder of weights with these values, which an earlier job may have written."""
        return self._jvm.weights.stage(params if isinstance(params, Snapshot) else Snapshot(params), files)

    def run(
        self,
        name: str,
        source: bytes,
        arguments: Mapping[str, object],
        distributed: bool = False,
        on_line: Callable[[str], None] = lambda line: None,
    ) -> None:
        """Run `source` as the script `name`. A Path among the arguments lies in the JVM's folder."""
        script = self.folder / name
        script.write_bytes(source)
        # Hybrid mode would let the compiler reach for Spark on its own.
        mode = "hybrid" if distributed else "singlenode"
        options = ["-f", self._spell_relative(script), "-exec", mode]
        options += ["-config", self._spell_relative(self._write_config())]
        if _log.isEnabledFor(logging.INFO):
            options.append("-stats")
        pairs = [f"{name}={self._spell(value)}" for name, value in arguments.items()]
        _log.info("%s", self._jvm.run([*options, "-nvargs", *pairs], on_line))

    def _write_config(self) -> Path:
        # Executors keep the folders of their first job, so these outlast it.
        folders = {"sysds.localtmpdir": self._jvm.folder / "local", "sysds.scratch": self._jvm.folder / "shared"}
        entries = "".join(f"<{key}>{escape(str(path))}</{key}>" for key, path in folders.items())
        config = self.folder / "config.xml"
        config.write_text(f"<root>{entries}</root>", "utf-8")
        return config

    def _spell(self, value: object) -> str:
        if not isinstance(value, Path):
            return str(value)
        return f"file:{value}" if self._has_executors else self._spell_relative(value)

    def _spell_relative(self, path: Path) -> str:
        """Leave out the JVM's folder. SystemDS splits a value at "=", and reads the path of its config as a URL."""
        return str(path.relative_to(self._jvm.folder))
