"""A net's in-memory copy of its folder, with which it runs and saves even if that is moved, edited or deleted."""

import shlex
import warnings
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from nnlib.common.arrays import Array
from nnlib.storage import backups, edits, folder
from nnlib.storage.manifest import Manifest

_DESCRIPTIVE_ENTRIES = (folder.README, folder.CHECK, folder.REPORT, folder.OPTIMIZER)
"""The entries that say nothing of what the network computes."""


@dataclass(frozen=True)
class LoadedFiles:
    """All of a model's files but its parameters, as they were on loading."""

    script_path: Path
    script: bytes | None
    """The script's content. It may be a user's copy of model.py under another name."""
    contents: Mapping[str, bytes]
    """Each file's content, by its path within the folder."""
    stamp: tuple[int, int]
    """The manifest's inode and modification time, which a translation changes and an edit of a script does not."""
    _fingerprints: set[int] = field(default_factory=set)
    """One for each set of weights loaded or saved. A copy or a synchronised drive changes the stamp, not these."""

    @classmethod
    def read(cls, script_path: Path) -> Self:
        home = script_path.parent
        stamp = _read_stamp(home)
        script = script_path.read_bytes() if script_path.exists() else None
        return cls(script_path, script, folder.read_all_but_params(home), stamp)

    @property
    def home(self) -> Path:
        return self.script_path.parent

    def manifest(self) -> Manifest:
        return Manifest.parse(self.contents[folder.MANIFEST], self.home / folder.MANIFEST)

    def has_edits(self, manifest: Manifest) -> bool:
        """Whether a script may hold a user's text. A folder of format 1, or without Python, cannot tell."""
        if manifest.generated is None or self.script is None:
            return False
        if manifest.generated.is_synced:
            return True
        return bool(edits.list_edited_files(manifest.generated, self._collect_contents()))

    def read_params(self) -> dict[str, Array]:
        return self.read_weights()[0]

    def read_weights(self) -> tuple[dict[str, Array], str | None]:
        """Return the parameters that belong to these files, and the record of what they were trained on."""
        params, metadata = folder.read_weights_and_metadata(self.home / folder.WEIGHTS)
        if _read_stamp(self.home) != self.stamp:
            raise OSError(f"{self.home} was replaced while it was being loaded. Load it again")
        self._fingerprints.add(_fingerprint_of(params))
        return params, metadata.get(folder.TRAINED_ON)

    def is_stored_in(self, target: Path) -> bool:
        """Whether that folder has just these files."""
        return folder.read_all_but_params(target) == self._collect_contents()

    def save(
        self, manifest: Manifest, params: Mapping[str, Array], target: Path | None, trained_on: str | None
    ) -> None:
        """Make `target` hold this model. Without one, store it at home, unless another model is there now."""
        if target:
            _warn_of_file_name(target)
        destination = target.resolve() if target else self.home
        folder.clear_leftovers(destination)
        if destination == self.home and folder.is_model_folder(self.home):
            is_same_model = self._home_holds_this_model()
            if not is_same_model and target is None:
                raise FileExistsError(f"{self.home} now holds another model. Save this one to a folder that you name")
            needs_only_params = is_same_model and (self.script is None or self.script_path.exists())
        else:
            needs_only_params = self.is_stored_in(destination)
        if destination == self.home:
            self._fingerprints.add(_fingerprint_of(params))
        if needs_only_params:
            folder.replace_params(destination, manifest, params, trained_on)
            return
        with folder.stage_replacement(destination) as new:
            for name, content in self._collect_contents().items():
                (new / name).parent.mkdir(exist_ok=True)
                (new / name).write_bytes(content)
            folder.write_params(new, manifest, params, trained_on)
            if copies := backups.back_up(destination, backups.list_own_scripts(destination, new)):
                warnings.warn(
                    f"Other scripts were in {destination}. They are kept as {', '.join(copies)}", stacklevel=3
                )

    def _collect_contents(self) -> dict[str, bytes]:
        """Return the files to save, with the script that was loaded as model.py."""
        return dict(self.contents) if self.script is None else {**self.contents, folder.SCRIPT: self.script}

    def _home_holds_this_model(self) -> bool:
        """Whether the folder holds this model, perhaps with edits, and no other translation."""
        present = folder.read_all_but_params(self.home)
        changed = [
            name
            for name, content in self.contents.items()
            if name not in _DESCRIPTIVE_ENTRIES and present.get(name, content) != content
        ]
        if _read_stamp(self.home) != self.stamp:
            if changed:
                return False
            return _fingerprint_of(folder.read_weights(self.home / folder.WEIGHTS)) in self._fingerprints
        if changed:
            message = f"{self.home / changed[0]} has changed since it was loaded. The weights are stored beside it"
            warnings.warn(message, stacklevel=4)
        return True


def _warn_of_file_name(path: Path) -> None:
    """Warn of a folder that is named like a model's file. That is no error, since programs may rely on the folder."""
    suffix = path.suffix.lower()
    if suffix in (".caffemodel", ".h5", ".hdf5", ".keras", ".onnx"):
        like = "" if suffix == ".onnx" else " --like SOURCE"
        warnings.warn(
            f"`save` writes a folder, so {path} is no {suffix} file. For one, run: "
            f"nn2dml export {shlex.quote(str(path))} OUT{suffix}{like}",
            stacklevel=4,
        )


def _fingerprint_of(params: Mapping[str, Array]) -> int:
    """Return a checksum of a sample of each array, which tells models apart and costs loading no time."""
    samples = (params[name].ravel()[:: max(1, params[name].size // 64)] for name in sorted(params))
    return zlib.crc32(b"".join(sample.astype("float32").tobytes() for sample in samples))


def _read_stamp(home: Path) -> tuple[int, int]:
    status = (home / folder.MANIFEST).stat()
    return status.st_ino, status.st_mtime_ns
