"""The files of a model's folder, and writing them so that they appear whole or not at all."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from nnlib.common.arrays import Array
from nnlib.common.dtypes import storage_of
from nnlib.common.errors import NewerFormatError
from nnlib.storage import dml_files, locks
from nnlib.storage.manifest import Manifest

MANIFEST = "model.json"
SCRIPT = "model.py"
WEIGHTS = "weights.safetensors"
README = "README.md"
DML = "dml"
MEANS = "mean_images.safetensors"
VOCABULARIES = "vocabularies.json"
CHECK = "check.safetensors"
REPORT = "report.html"
OPTIMIZER = "optimizer.safetensors"
ENTRIES = (MANIFEST, SCRIPT, WEIGHTS, README, DML, MEANS, VOCABULARIES, CHECK, REPORT, OPTIMIZER)
"""All that nn2dml owns in a folder. Whatever else a user keeps there is never touched."""
TRAINED_ON = "trained_on"
"""In the weights' metadata, so that the names of the classes change with them or not at all."""
# What `train` writes there while it runs, perhaps before the model itself.
CHECKPOINT = "checkpoint.safetensors"
HISTORY = "history.csv"
PLOT = "history.html"
_TRAINING_FILES = {
    form.format(name)
    for name in (CHECKPOINT, HISTORY, PLOT)
    for form in ("{}", "{}.previous", ".{}.partial", ".{}.lock")
}

_SCRATCH_PREFIX = ".nn2dml-"
_WRITE_LOCK = f"{_SCRATCH_PREFIX}writing.lock"
# In the scratch folder of a replacement: the incoming entries, the outgoing ones, and a mark once all those are out.
_NEW = "new"
_OLD = "old"
_EMPTIED = "emptied"


def read_weights(path: Path) -> dict[str, Array]:
    return read_weights_and_metadata(path)[0]


def read_weights_and_metadata(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    """Open the file once, so that both belong together even if it is replaced meanwhile."""
    try:
        with safe_open(path, "numpy") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except (SafetensorError, AttributeError, TypeError) as error:  # the last two for types that NumPy lacks
        raise ValueError(f"{path} is damaged: {error}") from error


def read_metadata(path: Path, key: str) -> str | None:
    """Return a text that a safetensors file holds beside its arrays."""
    try:
        with safe_open(path, "numpy") as file:
            return (file.metadata() or {}).get(key)
    except SafetensorError as error:
        raise ValueError(str(error)) from error


def parse_safetensors(content: bytes) -> tuple[dict[str, Array], dict[str, str]]:
    """Return the arrays and the metadata. safetensors gives that only of a file, so it is read from the header here."""
    try:
        arrays = safetensors.numpy.load(content)
    except (SafetensorError, KeyError) as error:  # the latter for a type that NumPy lacks
        raise ValueError(str(error)) from error
    length = int.from_bytes(content[:8], "little")
    return arrays, json.loads(content[8 : 8 + length]).get("__metadata__") or {}


def write_weights(path: Path, params: Mapping[str, Array], trained_on: str | None = None) -> None:
    # safetensors stores an array's memory as it lies, whatever its strides say.
    arrays = {name: np.require(value, storage_of(value), "C") for name, value in params.items()}
    path.touch()
    mode = path.stat().st_mode
    try:
        safetensors.numpy.save_file(arrays, path, {TRAINED_ON: trained_on} if trained_on else None)
    except SafetensorError as error:
        raise OSError(f"cannot write the weights: {error}") from error
    # It goes through a temporary file that only its owner may read. Some mounted drives have no modes.
    with contextlib.suppress(PermissionError):
        path.chmod(mode)


def _replace_durably(source: Path, target: Path) -> None:
    """Rename `source` so that, even after a power cut, `target` is the old file or the new one."""
    with source.open("rb+") as file:
        os.fsync(file.fileno())
    source.replace(target)


def write_atomically(path: Path, content: bytes, durable: bool = True) -> None:
    """Write a file through a temporary one. Only if `durable`, wait for the disk.

    The temporary name is always the same, so that killed runs do not pile files up.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    if durable:
        _replace_durably(partial, path)
    else:
        partial.replace(path)


def write_params(folder: Path, manifest: Manifest, params: Mapping[str, Array], trained_on: str | None = None) -> None:
    """Write the parameters for every target."""
    write_weights(folder / WEIGHTS, params, trained_on)
    if manifest.dml_weights is not None:
        dml_files.write_weights(folder / DML / dml_files.WEIGHTS, params, manifest.dml_weights)


def replace_params(
    folder: Path, manifest: Manifest, params: Mapping[str, Array], trained_on: str | None = None
) -> None:
    """Replace the parameters in a model's folder.

    At no moment is the safetensors file missing or partial. DML's copy may be missing, but is never stale.
    """
    with scratch_folder(folder) as new, contextlib.ExitStack() as lock, contextlib.ExitStack() as undo:
        write_params(new, manifest, params, trained_on)
        lock.enter_context(locks.hold_lock(folder / _WRITE_LOCK, wait=True))
        dml_weights = folder / DML / dml_files.WEIGHTS
        new_dml_weights = new / DML / dml_files.WEIGHTS
        if dml_weights.exists() and new_dml_weights.exists():
            stale = dml_weights.rename(new / "stale")
            undo.callback(stale.rename, dml_weights)
        _replace_durably(new / WEIGHTS, folder / WEIGHTS)
        undo.pop_all()
        if (folder / DML).is_dir() and new_dml_weights.exists():
            new_dml_weights.rename(dml_weights)


def read_all_but_params(folder: Path) -> dict[str, bytes]:
    """Return the other files of a model, by their path within its folder."""
    names = [name for name in ENTRIES if name not in (WEIGHTS, DML)]
    names += sorted(f"{DML}/{path.name}" for path in (folder / DML).glob("*.dml"))
    return {name: (folder / name).read_bytes() for name in names if (folder / name).is_file()}


def is_model_folder(folder: Path) -> bool:
    try:
        Manifest.read(folder / MANIFEST)
    except (OSError, ValueError):
        return False
    return True


def _is_temporary(name: str) -> bool:
    return name.startswith(_SCRATCH_PREFIX) or name in _TRAINING_FILES


def check_destination(folder: Path) -> None:
    """Raise FileExistsError unless `folder` is missing, has only our temporary files, or is a model's that we know."""
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(f"{folder} is a file, not a folder")
    clear_leftovers(folder)
    if folder.exists() and not all(_is_temporary(entry.name) for entry in folder.iterdir()):
        try:
            Manifest.read(folder / MANIFEST)
        except NewerFormatError as error:
            raise FileExistsError(f"{folder} holds the model of a later version. {error}") from error
        except (OSError, ValueError) as error:
            raise FileExistsError(f"{folder} holds files that nn2dml did not write") from error


def check_paths_unused(folder: Path, paths: Sequence[Path]) -> None:
    """Raise ValueError unless writing all of `paths` loses neither one of them nor a part of the model in `folder`."""
    resolved = [path.resolve() for path in paths]
    for position, path in enumerate(resolved):
        if path in resolved[:position] or any(path.is_relative_to(folder / name) for name in ENTRIES):
            raise ValueError(f"{path} serves another purpose already. Choose another path")


def _nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if path.exists())


@contextlib.contextmanager
def scratch_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder from which files can be renamed into `folder`, and remove it afterwards."""
    clear_leftovers(folder)
    scratch = _nearest_existing(folder) / f"{_SCRATCH_PREFIX}{os.urandom(6).hex()}"
    with locks.hold_lock(scratch.with_suffix(".lock"), wait=True):  # which tells others that it is in use
        try:
            scratch.mkdir()
            yield scratch
        finally:
            _discard_scratch(scratch)


def clear_leftovers(folder: Path) -> None:
    """Undo what a killed process left half done in `folder`, and remove its scratch folders there and beside it."""
    folder = folder.resolve()
    for place in {_nearest_existing(folder), _nearest_existing(folder.parent)}:
        for scratch in {entry.with_suffix("") for entry in place.glob(f"{_SCRATCH_PREFIX}*")}:
            if place != folder and (scratch / _OLD).exists():
                continue  # another model's, whose own next use restores it
            # One that is in use, or another user's, stays.
            with contextlib.suppress(OSError), locks.hold_lock(scratch.with_suffix(".lock")) as is_abandoned:
                if is_abandoned:
                    _discard_scratch(scratch)


def _discard_scratch(scratch: Path) -> None:
    """Remove a scratch folder, after rolling back any unfinished replacement in it.

    This too may be killed and repeated.
    """
    folder = scratch.parent
    new = scratch / _NEW
    old = scratch / _OLD
    if old.is_dir() and (new / MANIFEST).exists() and not (folder / MANIFEST).exists():
        is_emptied = (scratch / _EMPTIED).exists()
        replaced = [name for name in ENTRIES if is_emptied or (old / name).exists()]
        _move_entries(replaced, folder, new)
        (scratch / _EMPTIED).unlink(missing_ok=True)
        _move_entries(ENTRIES[::-1], old, folder)
    shutil.rmtree(scratch, ignore_errors=True)


def _move_entries(names: Sequence[str], source: Path, target: Path) -> None:
    for name in names:
        if (source / name).exists():
            (source / name).rename(target / name)


@contextlib.contextmanager
def stage_replacement(folder: Path) -> Iterator[Path]:
    """Yield a folder to fill. If all goes well, its content replaces that of `folder`."""
    folder = folder.resolve()
    check_destination(folder)
    with scratch_folder(folder) as scratch:
        (scratch / _NEW).mkdir()
        yield scratch / _NEW
        if folder.exists():
            _replace_entries(folder, scratch / _NEW)
        else:
            folder.parent.mkdir(parents=True, exist_ok=True)
            (scratch / _NEW).rename(folder)


def _replace_entries(folder: Path, new: Path) -> None:
    """Swap in the entries of `new`. The folder itself stays: it may be a mount point or a working directory."""
    with locks.hold_lock(folder / _WRITE_LOCK, wait=True), scratch_folder(folder) as scratch:
        check_destination(folder)  # it may have appeared while `new` was being filled
        new.rename(scratch / _NEW)
        (scratch / _OLD).mkdir()
        # The manifest leaves first and arrives last, so that old and new files never load together.
        _move_entries(ENTRIES, folder, scratch / _OLD)
        (scratch / _EMPTIED).touch()
        _move_entries(ENTRIES[::-1], scratch / _NEW, folder)
