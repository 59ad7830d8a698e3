"""Finds the checkpoint that a path means: its prefix, one of its files, or a folder that holds it."""

import os
import re
from pathlib import Path

from google.protobuf import text_encoding

from translator.common.errors import TranslationError, first_bytes
from translator.keras.files.checkpoint import Checkpoint
from translator.keras.files.folders import file_inside

_STATE_FILE = "checkpoint"
"""The text file in which TensorFlow names the latest checkpoint of a folder."""
_LATEST = re.compile(rb'^model_checkpoint_path: *"(.+)"', re.MULTILINE)
_PART = re.compile(r"(.*)\.(index|meta|data-\d{5}-of-\d{5})")
_SAVED_MODEL_FILES = ("saved_model.pb", "keras_metadata.pb")
_KERAS_FILES = ("config.json", "model.json")


def find_checkpoint(path: Path) -> Checkpoint | None:
    """Open the checkpoint that `path` means, or return None if it means none."""
    try:
        if path.name == _STATE_FILE and path.is_file() and (latest := _read_latest_name(path)) is not None:
            return _open(path.parent, latest)
        if part := _PART.fullmatch(path.name):
            return _open(path.parent, part[1]) if path.is_file() and _starts_no_other_format(path) else None
        if _has_files(path.parent, path.name) and (not path.is_file() or _starts_no_other_format(path)):
            return _open(path.parent, path.name)
        if path.is_dir():
            return _find_in_folder(path)
        if path.name in _SAVED_MODEL_FILES:
            return _find_in_folder(path.parent)
    except OSError as error:
        raise TranslationError(f"cannot open it: {error.strerror}. Check the path") from error
    return None


def _starts_no_other_format(path: Path) -> bool:
    return not path.stat().st_size or not first_bytes(path).startswith((b"\x89HDF", b"PK\x03\x04"))


def _open(folder: Path, name: str) -> Checkpoint:
    return Checkpoint(folder / name, folder)


def _has_files(folder: Path, name: str) -> bool:
    return os.path.lexists(folder / f"{name}.index") or os.path.lexists(folder / f"{name}.data-00000-of-00001")


def _find_in_folder(folder: Path) -> Checkpoint | None:
    if any((folder / name).exists() for name in _KERAS_FILES):
        return None
    if (folder / "saved_model.pb").exists() or (folder / "variables/variables.index").exists():
        return _open(folder, "variables/variables")
    if (folder / _STATE_FILE).is_file():
        latest = _read_latest_name(file_inside(folder, _STATE_FILE))
        if latest is not None:
            return _open(folder, latest)
    names = sorted({part[1] for entry in folder.iterdir() if (part := _PART.fullmatch(entry.name))})
    if len(names) > 1:
        raise TranslationError(
            f"it holds the checkpoints {names[:6]}, and no file 'checkpoint' that names the latest. "
            f"Give one of them, as in {folder / names[-1]}"
        )
    return _open(folder, names[0]) if names else None


def _read_latest_name(state_file: Path) -> str | None:
    """Return the name of the latest checkpoint, without its folder, which is often that of another machine."""
    latest = _LATEST.search(first_bytes(state_file))
    if not latest:
        return None
    try:
        path = text_encoding.CUnescape(latest[1].decode()).decode()
    except ValueError as error:
        raise TranslationError(f"{_STATE_FILE} is damaged ({error}). Give the checkpoint's .index file") from error
    name = re.split(r"[/\\]", path)[-1]
    return "" if name == "." else name  # after save_weights("folder/"), the files have no name before their suffix
