"""Opening a Keras file of any kind: HDF5, archive or JSON."""

import contextlib
import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from translator import hdf5
from translator.errors import TranslationError, first_bytes
from translator.keras.stores import Store, store_of

_RESAVE = "Where it was made, load it and call model.save('model.h5'), then translate that file"
_ARCHIVE_WEIGHTS = "model.weights.h5"
# Trained weights hardly compress; a member that swells more than this is not a model.
_MAX_EXPANSION, _SMALL_MEMBER = 100, 2**28


@dataclass(frozen=True)
class KerasFile:
    config: dict[str, Any] | None
    store: Store
    version: str | None
    backend: str | None
    compiled: Any = None
    """What was passed to `compile`."""


@contextlib.contextmanager
def opened(path: Path) -> Iterator[KerasFile]:
    """Tell the format by content: HDF5 files named .keras exist."""
    if (path / "saved_model.pb").exists() or path.name == "saved_model.pb":
        raise TranslationError(f"this is a TensorFlow SavedModel, not a Keras file. {_RESAVE}")
    with contextlib.ExitStack() as stack:
        if (path / "config.json").is_file():
            present = [entry.name for entry in path.iterdir()]
            yield _archive(present, lambda name: (path / name).read_bytes(), stack)
            return
        start = first_bytes(path)
        if start.startswith(hdf5.MAGIC):
            yield _hdf5(stack.enter_context(hdf5.opened(path)))
        elif start.startswith(b"PK"):
            with _refusing_damaged_zip():
                archive = stack.enter_context(zipfile.ZipFile(path))
            yield _archive(archive.namelist(), lambda name: _member(archive, name), stack)
        elif b"{" in start[:64] and not start.startswith(b"\x80") and b"layer {" not in start:
            yield _architecture(path.read_bytes())
        else:
            raise TranslationError(_other_kind(path, start))


def _other_kind(path: Path, start: bytes) -> str:
    if path.suffix in (".prototxt", ".caffemodel") or b"layer {" in start:
        return "this looks like a Caffe file. Use caffe2dml"
    kind = "a pickle, which is never run" if start.startswith(b"\x80") else f"a file that starts with {start[:8]!r}"
    return f"this is {kind}, not HDF5, a .keras archive or JSON. If it holds a Keras model: {_RESAVE}"


def _json(what: str, data: str | bytes) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except json.JSONDecodeError as error:
        raise TranslationError(
            f"line {error.lineno}, column {error.colno} of {what}: {error.msg}. Correct it"
        ) from error
    except (ValueError, RecursionError) as error:
        raise TranslationError(f"{what} cannot be read ({error}). Save it again, as UTF-8") from error
    if not isinstance(value, dict):
        raise TranslationError(f"{what} holds a {type(value).__name__}, not an object. Write model.to_json() as it is")
    return value


def _text(fields: dict[str, Any], key: str) -> str | None:
    return str(fields[key]) if fields.get(key) else None


def _architecture(data: bytes) -> KerasFile:
    config = _json("the JSON", data)
    if "modelTopology" in config:
        raise TranslationError("this is a TensorFlow.js model. Convert it to .h5 with tensorflowjs_converter first")
    if "class_name" not in config:
        raise TranslationError(f"the JSON has the keys {list(config)[:6]} and no class_name. Write it with to_json()")
    return KerasFile(
        config, Store(), _text(config, "keras_version"), _text(config, "backend"), config.get("compile_config")
    )


def _hdf5(root: hdf5.Group) -> KerasFile:
    config = root.text("model_config")
    weights = root.group("model_weights") or root
    version, backend = (root.text(key) or weights.text(key) for key in ("keras_version", "backend"))
    model = None if config is None else _json("model_config", config)
    return KerasFile(model, store_of(weights), version, backend, _compiled(root.text("training_config")))


def _compiled(text: str | None) -> Any:
    """Damage here must not stand in the way of predicting, so it becomes a loss that cannot be honoured."""
    try:
        return text and _json("training_config", text)
    except TranslationError:
        return {"loss": "a damaged training_config"}


@contextlib.contextmanager
def _refusing_damaged_zip() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise TranslationError(f"the archive is truncated or damaged ({error}). Copy or download it again") from error


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    info = archive.getinfo(name)
    if info.file_size > max(_SMALL_MEMBER, _MAX_EXPANSION * info.compress_size):
        raise TranslationError(
            f"{name} would swell from {info.compress_size} to {info.file_size} bytes, and is not read"
        )
    with _refusing_damaged_zip():
        return archive.read(info)


def _archive(present: list[str], read: Callable[[str], bytes], stack: contextlib.ExitStack) -> KerasFile:
    for name in ("config.json", "metadata.json", _ARCHIVE_WEIGHTS):
        if name not in present:
            raise TranslationError(f"it holds {present[:6]} and no {name}, so it is no whole Keras model. {_RESAVE}")
    config, metadata = _json("config.json", read("config.json")), _json("metadata.json", read("metadata.json"))
    root = stack.enter_context(hdf5.opened(io.BytesIO(read(_ARCHIVE_WEIGHTS))))
    return KerasFile(config, store_of(root), _text(metadata, "keras_version"), None, config.get("compile_config"))
