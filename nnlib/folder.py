"""The files of a model's folder, and writing them so that they appear whole or not at all."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from nnlib.arrays import Array
from nnlib.manifest import Manifest

MANIFEST = "model.json"
SCRIPT = "model.py"
WEIGHTS = "weights.safetensors"
README = "README.md"
ENTRIES = (MANIFEST, SCRIPT, WEIGHTS, README)
"""All that nn2dml owns in a folder. Whatever else a user keeps there is never touched."""


def read_weights(path: Path) -> dict[str, Array]:
    try:
        return safetensors.numpy.load_file(path)
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def write_weights(path: Path, params: Mapping[str, Array]) -> None:
    # safetensors stores an array's memory as it lies, whatever its strides say.
    arrays = {name: np.require(value, "float32", "C") for name, value in params.items()}
    path.touch()
    mode = path.stat().st_mode
    try:
        safetensors.numpy.save_file(arrays, path)
    except SafetensorError as error:
        raise OSError(f"cannot write the weights: {error}") from error
    path.chmod(mode)  # it goes through a temporary file that only its owner may read


def is_model_folder(folder: Path) -> bool:
    try:
        Manifest.read(folder / MANIFEST)
    except (OSError, ValueError):
        return False
    return True


def check_destination(folder: Path) -> None:
    """Raise FileExistsError unless `folder` is missing, empty or a model's."""
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(f"{folder} is a file, not a folder")
    if folder.exists() and any(folder.iterdir()) and not is_model_folder(folder):
        raise FileExistsError(f"{folder} holds files that nn2dml did not write")


@contextlib.contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """Yield an empty folder from which files can be renamed into `folder`, and remove it afterwards."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    with tempfile.TemporaryDirectory(prefix=".nn2dml-", dir=nearest) as scratch:
        yield Path(scratch)


@contextlib.contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a folder to fill. If all goes well, its content replaces that of `folder`."""
    folder = folder.resolve()
    check_destination(folder)
    with scratch_in(folder) as scratch:
        new, old = scratch / "new", scratch / "old"
        new.mkdir()
        yield new
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            new.rename(folder)
            return
        # The folder itself stays: it may be a mount point or a shell's working directory. The manifest leaves first
        # and arrives last, so that old and new files never load together.
        old.mkdir()
        moves = [(folder / name, old / name) for name in ENTRIES if (folder / name).exists()]
        moves += [(new / name, folder / name) for name in reversed(ENTRIES) if (new / name).exists()]
        _move_all_or_none(moves)


def _move_all_or_none(moves: list[tuple[Path, Path]]) -> None:
    with contextlib.ExitStack() as undo:
        for source, target in moves:
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()
