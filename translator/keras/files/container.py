"""Opening a Keras file of any kind: HDF5, archive or JSON."""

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
from translator.keras.files.weight_stores import Store, store_of

_RESAVE = "Where it was made, load it and call model.save('model.h5'), then translate that file"
_CONFIG, _METADATA, _WEIGHTS = _MEMBERS = "config.json", "metadata.json", "model.weights.h5"
_EXPECTED = "whole Keras model", file_kinds.HDF5, file_kinds.KERAS_ARCHIVE, file_kinds.ZIP, file_kinds.JSON
# Blanks and byte-order marks, in any of Unicode's encodings, and then an object, a list or a string.
_JSON_START = re.compile(rb'[\s\0\xbb\xbf\xef\xfe\xff]*[{["]')


@dataclass(frozen=True)
class KerasFile:
    config: dict[str, Any] | None
    store: Store
    version: str | None
    backend: str | None
    compiled: Any
    """What was passed to `compile`."""
    size: int
    """In bytes, on disk."""


@contextlib.contextmanager
def opened(path: Path) -> Iterator[KerasFile]:
    with contextlib.ExitStack() as stack:
        with naming_other_kinds(path, *_EXPECTED):
            file = _read(path, stack)
        if file.config is None and not file.store:  # any HDF5 file opens
            refuse_other_kinds(path, *_EXPECTED)
        yield file


def _read(path: Path, stack: contextlib.ExitStack) -> KerasFile:
    """Tell the format by content: HDF5 files named .keras exist."""
    if path.is_dir():
        return _folder(path, stack)
    start = first_bytes(path)
    if start.startswith(hdf5.MAGIC):
        return _hdf5(stack.enter_context(hdf5.opened(path)), path.stat().st_size)
    if start.startswith(b"PK"):
        return _zip(path, stack)
    if _JSON_START.match(start):
        return _architecture(_json_in(path, "the JSON"), path.stat().st_size)
    raise TranslationError(
        f"this is a file that starts with {start[:16]!r}, not HDF5, a .keras archive or JSON. "
        f"If it holds a Keras model: {_RESAVE}"
    )


def _json_in(path: Path, what: str) -> dict[str, Any]:
    json_text.check_size(what, path.stat().st_size)
    return json_text.loaded(what, path.read_bytes())


def _text(fields: dict[str, Any], key: str) -> str | None:
    return str(fields[key]) if fields.get(key) else None


def _architecture(config: dict[str, Any], size: int) -> KerasFile:
    if "modelTopology" in config:
        raise TranslationError("this is a TensorFlow.js model. Convert it to .h5 with tensorflowjs_converter first")
    if "class_name" not in config:
        raise TranslationError(f"the JSON has the keys {list(config)[:6]} and no class_name. Write it with to_json()")
    version, backend = _text(config, "keras_version"), _text(config, "backend")
    return KerasFile(config, Store(), version, backend, config.get("compile_config"), size)


def _hdf5(root: hdf5.Group, size: int) -> KerasFile:
    config = root.text("model_config")
    weights = root.group("model_weights") or root
    version, backend = (root.text(key) or weights.text(key) for key in ("keras_version", "backend"))
    model = None if config is None else json_text.loaded("model_config", config)
    return KerasFile(model, store_of(weights), version, backend, _compiled(root), size)


def _compiled(root: hdf5.Group) -> Any:
    """Damage here must not stand in the way of predicting, so it becomes a loss that cannot be honoured."""
    try:
        return (text := root.text("training_config")) and json_text.loaded("training_config", text)
    except TranslationError:
        return {"loss": "a damaged training_config"}


def _check_whole(present: Sequence[str]) -> None:
    for name in _MEMBERS:
        if name not in present:
            raise TranslationError(f"it holds {present[:6]} and no {name}, so it is no whole Keras model. {_RESAVE}")


def _archive(config: dict[str, Any], metadata: dict[str, Any], weights: hdf5.Group, size: int) -> KerasFile:
    if not (version := _text(metadata, "keras_version")):
        raise TranslationError(f"{_METADATA} has no keras_version, and versions differ in their numbers. Save it again")
    return KerasFile(config, store_of(weights), version, None, config.get("compile_config"), size)


def _folder(path: Path, stack: contextlib.ExitStack) -> KerasFile:
    """An archive that was not zipped."""
    _check_whole(sorted(entry.name for entry in path.glob("*")))
    for name in _MEMBERS:
        with about(name):
            if (path / name).is_symlink() or not (path / name).is_file():
                raise TranslationError(
                    "it is a link or no plain file, and is never followed. If you trust it, copy the folder with cp -rL"
                )
            first_bytes(path / name)
    config, metadata = (_json_in(path / name, name) for name in (_CONFIG, _METADATA))
    size = sum((path / name).stat().st_size for name in _MEMBERS)
    return _archive(config, metadata, stack.enter_context(hdf5.opened(path / _WEIGHTS)), size)


def _zip(path: Path, stack: contextlib.ExitStack) -> KerasFile:
    size = path.stat().st_size
    try:
        with zipfile.ZipFile(path) as archive:
            _check_whole(archive.namelist())
            config, metadata = (_json_member(archive, name) for name in (_CONFIG, _METADATA))
            if (swollen := archive.getinfo(_WEIGHTS).file_size) > allowed_bytes(size):
                raise TranslationError(
                    f"{_WEIGHTS} would swell a file of {size:,} bytes to {swollen:,}, and the limit is "
                    f"{allowed_bytes(size):,}. If you trust it, unzip it and give the folder"
                )
            weights = _member(archive, _WEIGHTS)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise TranslationError(f"the archive is truncated or damaged ({error}). Copy or download it again") from error
    return _archive(config, metadata, stack.enter_context(hdf5.opened(weights)), size)


def _json_member(archive: zipfile.ZipFile, name: str) -> dict[str, Any]:
    json_text.check_size(name, archive.getinfo(name).file_size)
    return json_text.loaded(name, _member(archive, name).getvalue())


def _member(archive: zipfile.ZipFile, name: str) -> io.BytesIO:
    """A member can be larger than it says. zipfile stops at the stated size only if it inflates in pieces."""
    if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise TranslationError(f"{name} is compressed otherwise than by deflate. Unzip it and give the folder")
    content = io.BytesIO()
    with archive.open(name) as member:
        shutil.copyfileobj(member, content)
    return content
