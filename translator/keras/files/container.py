"""Opens a Keras file of any format: HDF5, a .keras archive, its unzipped folder, or JSON."""

import contextlib
import io
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnlib.storage import file_kinds
from translator.common import hdf5
from translator.common.errors import TranslationError, about, first_bytes, naming_other_kinds, refuse_other_kinds
from translator.keras.files import json_text
from translator.keras.files.budget import allowed_bytes
from translator.keras.files.weight_stores import WeightStore, open_weight_store

_RESAVE = "Where it was made, load it and call model.save('model.h5'), then translate that file"
_CONFIG = "config.json"
_METADATA = "metadata.json"
_WEIGHTS = "model.weights.h5"
_MEMBERS = _CONFIG, _METADATA, _WEIGHTS
_EXPECTED = "whole Keras model", file_kinds.HDF5, file_kinds.KERAS_ARCHIVE, file_kinds.ZIP, file_kinds.JSON
# Blanks and byte-order marks, in any of Unicode's encodings, and then an object, a list or a string.
_JSON_START = re.compile(rb'[\s\0\xbb\xbf\xef\xfe\xff]*[{["]')


@dataclass(frozen=True)
class KerasFile:
    config: dict[str, Any] | None
    store: WeightStore
    version: str | None
    backend: str | None
    compiled: Any
    """What was passed to `compile`."""
    size: int
    """In bytes, on disk."""


@contextlib.contextmanager
def open_keras_file(path: Path) -> Iterator[KerasFile]:
    with contextlib.ExitStack() as stack:
        with naming_other_kinds(path, *_EXPECTED):
            file = _read_any_format(path, stack)
        if file.config is None and not file.store:  # any HDF5 file opens
            refuse_other_kinds(path, *_EXPECTED)
        yield file


def _read_any_format(path: Path, stack: contextlib.ExitStack) -> KerasFile:
    """Read a file in the format that its content shows, since HDF5 files named .keras exist."""
    if path.is_dir():
        return _read_folder(path, stack)
    start = first_bytes(path)
    if start.startswith(hdf5.MAGIC):
        return _read_hdf5(stack.enter_context(hdf5.open_file(path)), path.stat().st_size)
    if start.startswith(b"PK"):
        return _read_zip(path, stack)
    if _JSON_START.match(start):
        return _read_architecture(_read_json_file(path, "the JSON"), path.stat().st_size)
    raise TranslationError(
        f"this is a file that starts with {start[:16]!r}, not HDF5, a .keras archive or JSON. "
        f"If it holds a Keras model: {_RESAVE}"
    )


def _read_json_file(path: Path, what: str) -> dict[str, Any]:
    json_text.check_size(what, path.stat().st_size)
    return json_text.parse_object(what, path.read_bytes())


def _optional_text(fields: dict[str, Any], key: str) -> str | None:
    return str(fields[key]) if fields.get(key) else None


def _read_architecture(config: dict[str, Any], size: int) -> KerasFile:
    if "modelTopology" in config:
        raise TranslationError("this is a TensorFlow.js model. Convert it to .h5 with tensorflowjs_converter first")
    if "class_name" not in config:
        raise TranslationError(f"the JSON has the keys {list(config)[:6]} and no class_name. Write it with to_json()")
    version = _optional_text(config, "keras_version")
    backend = _optional_text(config, "backend")
    return KerasFile(config, WeightStore(), version, backend, config.get("compile_config"), size)


def _read_hdf5(root: hdf5.Group, size: int) -> KerasFile:
    config = root.text("model_config")
    weights = root.group("model_weights") or root
    version = root.text("keras_version") or weights.text("keras_version")
    backend = root.text("backend") or weights.text("backend")
    model = None if config is None else json_text.parse_object("model_config", config)
    return KerasFile(model, open_weight_store(weights), version, backend, _read_training_config(root), size)


def _read_training_config(root: hdf5.Group) -> Any:
    """Return the compile settings. Damaged ones become an unsupported loss, so that the model still predicts."""
    try:
        text = root.text("training_config")
        return text and json_text.parse_object("training_config", text)
    except TranslationError:
        return {"loss": "a damaged training_config"}


def _check_members(present: Sequence[str]) -> None:
    for name in _MEMBERS:
        if name not in present:
            raise TranslationError(f"it holds {present[:6]} and no {name}, so it is no whole Keras model. {_RESAVE}")


def _assemble_archive(config: dict[str, Any], metadata: dict[str, Any], weights: hdf5.Group, size: int) -> KerasFile:
    version = _optional_text(metadata, "keras_version")
    if not version:
        raise TranslationError(f"{_METADATA} has no keras_version, and versions differ in their numbers. Save it again")
    return KerasFile(config, open_weight_store(weights), version, None, config.get("compile_config"), size)


def _read_folder(path: Path, stack: contextlib.ExitStack) -> KerasFile:
    """Read an archive that was saved unzipped."""
    _check_members(sorted(entry.name for entry in path.glob("*")))
    for name in _MEMBERS:
        with about(name):
            if (path / name).is_symlink() or not (path / name).is_file():
                raise TranslationError(
                    "it is a link or no plain file, and is never followed. If you trust it, copy the folder with cp -rL"
                )
            first_bytes(path / name)  # which refuses an empty or unreadable file
    config, metadata = (_read_json_file(path / name, name) for name in (_CONFIG, _METADATA))
    size = sum((path / name).stat().st_size for name in _MEMBERS)
    return _assemble_archive(config, metadata, stack.enter_context(hdf5.open_file(path / _WEIGHTS)), size)


def _read_zip(path: Path, stack: contextlib.ExitStack) -> KerasFile:
    size = path.stat().st_size
    try:
        with zipfile.ZipFile(path) as archive:
            _check_members(archive.namelist())
            config, metadata = (_read_json_member(archive, name) for name in (_CONFIG, _METADATA))
            unzipped_size = archive.getinfo(_WEIGHTS).file_size
            if unzipped_size > allowed_bytes(size):
                raise TranslationError(
                    f"{_WEIGHTS} would swell a file of {size:,} bytes to {unzipped_size:,}, and the limit is "
                    f"{allowed_bytes(size):,}. If you trust it, unzip it and give the folder"
                )
            weights = _read_member(archive, _WEIGHTS)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise TranslationError(f"the archive is truncated or damaged ({error}). Copy or download it again") from error
    return _assemble_archive(config, metadata, stack.enter_context(hdf5.open_file(weights)), size)


def _read_json_member(archive: zipfile.ZipFile, name: str) -> dict[str, Any]:
    json_text.check_size(name, archive.getinfo(name).file_size)
    return json_text.parse_object(name, _read_member(archive, name).getvalue())


def _read_member(archive: zipfile.ZipFile, name: str) -> io.BytesIO:
    if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise TranslationError(f"{name} is compressed otherwise than by deflate. Unzip it and give the folder")
    # A member can be larger than it says, and zipfile stops at the stated size only if it inflates in pieces.
    content = io.BytesIO()
    with archive.open(name) as member:
        shutil.copyfileobj(member, content)
    return content
