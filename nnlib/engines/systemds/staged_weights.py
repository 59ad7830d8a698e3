"""The parameters that a JVM's folder holds between calls."""

import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path

from nnlib.common.params import Snapshot
from nnlib.storage import dml_files


class StagedWeights:
    """Writes each snapshot of a net's parameters once. Its files go at the first call after the snapshot does."""

    def __init__(self, parent: Path) -> None:
        self._parent = parent
        self._snapshots: dict[Path, weakref.ref[Snapshot]] = {}

    def stage(self, params: Snapshot, files: Mapping[str, str]) -> Path:
        """Return a folder of weights that holds `params`."""
        for folder, snapshot in list(self._snapshots.items()):
            if snapshot() is params:
                return folder / dml_files.WEIGHTS
            if snapshot() is None:
                del self._snapshots[folder]
                shutil.rmtree(folder)
        folder = Path(tempfile.mkdtemp(prefix="params", dir=self._parent))
        try:
            dml_files.write_weights(folder / dml_files.WEIGHTS, params, files)
        except BaseException:
            shutil.rmtree(folder)
            raise
        self._snapshots[folder] = weakref.ref(params)
        return folder / dml_files.WEIGHTS
