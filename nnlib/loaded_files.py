"""What a net keeps of its folder, so that it runs and saves whatever becomes of that."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nnlib import folder
from nnlib.arrays import Array
from nnlib.manifest import Manifest

_DESCRIPTIVE = (folder.README, folder.CHECK, folder.REPORT)
"""The entries that say nothing of what the network computes."""


@dataclass(frozen=True)
class LoadedFiles:
    """All of a model's files but its parameters, as they were on loading."""

    script_path: Path
    script: bytes | None
    """It may be a user's copy of model.py under another name."""
    contents: Mapping[str, bytes]
    """By path within the folder."""
    stamp: tuple[int, int]
    """Of the manifest's file, which a translation replaces and an edit of a script leaves alone."""

    @classmethod
    def read(cls, script_path: Path) -> Self:
        home = script_path.parent
        stamp = _stamp(home)
        script = script_path.read_bytes() if script_path.exists() else None
        return cls(script_path, script, folder.read_all_but_params(home), stamp)

    @property
    def home(self) -> Path:
        return self.script_path.parent

    def manifest(self) -> Manifest:
        return Manifest.parse(self.contents[folder.MANIFEST], self.home / folder.MANIFEST)

    def read_params(self) -> dict[str, Array]:
        """Return the parameters that belong to these files."""
        params = folder.read_weights(self.home / folder.WEIGHTS)
        if _stamp(self.home) != self.stamp:
            raise OSError(f"{self.home} was replaced while it was being loaded. Load it again")
        return params

    def is_stored_in(self, target: Path) -> bool:
        """Whether that folder has just these files."""
        return folder.read_all_but_params(target) == self._as_run()

    def save(self, manifest: Manifest, params: Mapping[str, Array], target: Path | None) -> None:
        """Make `target` hold this model. Without one, store it at home, unless another model is there now."""
        destination = target or self.home
        folder.clear_leftovers(destination)
        if self.is_stored_in(destination) or (destination == self.home and self._is_still_at_home()):
            folder.replace_params(destination, manifest, params)
            return
        if target is None and folder.is_model_folder(self.home) and _stamp(self.home) != self.stamp:
            raise FileExistsError(
                f"{self.home} holds another model than when this one was loaded. Give save the path of a folder"
            )
        with folder.staged(destination) as new:
            for name, content in self._as_run().items():
                (new / name).parent.mkdir(exist_ok=True)
                (new / name).write_bytes(content)
            folder.write_params(new, manifest, params)

    def _as_run(self) -> dict[str, bytes]:
        return dict(self.contents) if self.script is None else {**self.contents, folder.SCRIPT: self.script}

    def _is_still_at_home(self) -> bool:
        """A script that the user has edited since must stay as it is now."""
        present = folder.read_all_but_params(self.home)
        essential = [name for name in self.contents if name not in _DESCRIPTIVE]
        if any(name not in present for name in (folder.MANIFEST, folder.SCRIPT) if name in essential):
            return False
        changed = [name for name in essential if present.get(name) != self.contents[name]]
        if changed and _stamp(self.home) != self.stamp:
            return False
        if changed:
            message = f"{self.home / changed[0]} has changed since it was loaded. The weights are stored beside it"
            warnings.warn(message, stacklevel=4)
        return True


def _stamp(home: Path) -> tuple[int, int]:
    status = (home / folder.MANIFEST).stat()
    return status.st_ino, status.st_mtime_ns
