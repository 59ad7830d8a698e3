"""The files of a model's folder, and writing them so that they appear whole or not at all."""

import contextlib
import filecmp
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from nnlib.arrays import Array
from nnlib.errors import NewerFormatError
from nnlib.manifest import Manifest
from nnlib.systemds import files

MANIFEST = "model.json"
SCRIPT = "model.py"
WEIGHTS = "weights.safetensors"
README = "README.md"
DML = "dml"
MEANS = "mean_images.safetensors"
CHECK = "check.safetensors"
REPORT = "report.html"
ENTRIES = (MANIFEST, SCRIPT, WEIGHTS, README, DML, MEANS, CHECK, REPORT)
"""All that nn2dml owns in a folder. Whatever else a user keeps there is never touched."""


def read_weights(path: Path) -> dict[str, Array]:
    try:
        return safetensors.numpy.load_file(path)
    except (SafetensorError, AttributeError, TypeError) as error:  # the last two for types that NumPy lacks
        raise ValueError(f"{path} is damaged: {error}") from error


def header_of(path: Path, key: str) -> str | None:
    """Return a text that a safetensors file holds beside its arrays."""
    try:
        with safe_open(path, "numpy") as file:
            return (file.metadata() or {}).get(key)
    except SafetensorError as error:
        raise ValueError(str(error)) from error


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


def _replace(source: Path, target: Path) -> None:
    """Even after a power cut, `target` is the old file or the new one."""
    with source.open("rb+") as file:
        os.fsync(file.fileno())
    source.replace(target)


def write_whole(path: Path, content: bytes, durable: bool = True) -> None:
    """Under one temporary name, so that killed runs do not pile files up. Only if `durable`, wait for the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    (_replace if durable else Path.replace)(partial, path)


def write_params(folder: Path, manifest: Manifest, params: Mapping[str, Array]) -> None:
    """Write the parameters for every target."""
    write_weights(folder / WEIGHTS, params)
    if manifest.dml_weights is not None:
        files.write_weights(folder / DML / files.WEIGHTS, params, manifest.dml_weights)


def replace_params(folder: Path, manifest: Manifest, params: Mapping[str, Array]) -> None:
    """At no moment is the safetensors file missing or partial. DML's copy may be missing, but is never stale."""
    with scratch_in(folder) as new, contextlib.ExitStack() as undo:
        write_params(new, manifest, params)
        for_dml = Path(DML, files.WEIGHTS)
        if (folder / for_dml).exists() and (new / for_dml).exists():
            (folder / for_dml).rename(new / "old")
            undo.callback((new / "old").rename, folder / for_dml)
        _replace(new / WEIGHTS, folder / WEIGHTS)
        undo.pop_all()
        if (folder / DML).is_dir() and (new / for_dml).exists():
            (new / for_dml).rename(folder / for_dml)


def _all_but_params(folder: Path) -> list[Path]:
    scripts = sorted(path.relative_to(folder) for path in (folder / DML).glob("*.dml"))
    others = [Path(name) for name in ENTRIES if name not in (WEIGHTS, DML)]
    return [name for name in others + scripts if (folder / name).exists()]


def differ_only_in_params(folder: Path, other: Path) -> bool:
    names = _all_but_params(folder)
    return names == _all_but_params(other) and all(filecmp.cmp(folder / n, other / n, shallow=False) for n in names)


def copy_all_but_params(source: Path, target: Path) -> None:
    for name in _all_but_params(source):
        (target / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(source / name, target / name)


def is_model_folder(folder: Path) -> bool:
    try:
        Manifest.read(folder / MANIFEST)
    except (OSError, ValueError):
        return False
    return True


def check_destination(folder: Path) -> None:
    """Raise FileExistsError unless `folder` is missing, empty or a model's whose files this version knows."""
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(f"{folder} is a file, not a folder")
    if folder.exists() and any(folder.iterdir()):
        try:
            Manifest.read(folder / MANIFEST)
        except NewerFormatError as error:
            raise FileExistsError(f"{folder} holds the model of a later version. {error}") from error
        except (OSError, ValueError) as error:
            raise FileExistsError(f"{folder} holds files that nn2dml did not write") from error


def check_spare(folder: Path, paths: Sequence[Path]) -> None:
    """Raise ValueError unless writing all of `paths` loses neither one of them nor a part of the model in `folder`."""
    for position, path in enumerate(resolved := [path.resolve() for path in paths]):
        if path in resolved[:position] or any(path.is_relative_to(folder / name) for name in ENTRIES):
            raise ValueError(f"{path} serves another purpose already. Choose another path")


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
