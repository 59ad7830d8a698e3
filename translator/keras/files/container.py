"""Opens a Keras file of any format, which its content shows. docs/formats.md lists the formats."""

import contextlib
import io
import itertools
import re
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nnlib.storage import file_kinds
from translator.common import hdf5, limits
from translator.common.errors import TranslationError, about, first_bytes, naming_other_kinds, refuse_other_kinds
from translator.keras.files import json_text, tfjs_config, tfjs_weights
from translator.keras.files.budget import allowed_bytes
from translator.keras.files.folders import ZIP_ERRORS, file_inside
from translator.keras.files.vocabularies import list_assets
from translator.keras.files.weight_stores import ArchiveStore, WeightStore, open_weight_store

_RESAVE = "Where it was made, load it and call model.save('model.h5'), then translate that file"
CONFIG = "config.json"
METADATA = "metadata.json"
WEIGHTS = "model.weights.h5"
_MEMBERS = CONFIG, METADATA, WEIGHTS
_TFJS_MODEL = "model.json"
_EXPECTED = (
    "whole Keras model",
    file_kinds.HDF5,
    file_kinds.KERAS_ARCHIVE,
    file_kinds.ZIP,
    file_kinds.JSON,
    file_kinds.YAML,
)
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
    parts: Sequence[Path] = field(default=(), kw_only=True)
    """The files of a checkpoint, with its index first, or the shards of Keras 3's sharded weights."""
    manifest: tfjs_weights.WeightsManifest | None = field(default=None, kw_only=True)
    """The weights of a TensorFlow.js model."""
    optimizer_store: WeightStore | None = field(default=None, kw_only=True)
    """Where the optimizer's state is, if not with the weights."""


@contextlib.contextmanager
def open_keras_file(path: Path) -> Iterator[KerasFile]:
    with contextlib.ExitStack() as stack:
        with naming_other_kinds(path, *_EXPECTED):
            file = _read_any_format(path, stack)
        if file.config is None and not file.store:  # any HDF5 file opens
            refuse_other_kinds(path, *_EXPECTED)
        yield file


@contextlib.contextmanager
def open_weights_file(path: Path) -> Iterator[KerasFile]:
    """Open what --weights names, which may also be a TensorFlow checkpoint or the one in a SavedModel."""
    # Late, since protobuf is slow to import.
    from translator.keras.files.checkpoint_paths import find_checkpoint
    from translator.keras.files.checkpoint_store import CheckpointStore

    if checkpoint := find_checkpoint(path):
        yield KerasFile(None, CheckpointStore(checkpoint), None, None, None, checkpoint.size, parts=checkpoint.files)
    elif file_kinds.kind_of(path) is file_kinds.CHECKPOINT:
        raise TranslationError(
            "this is a checkpoint without an .index file, as TensorFlow 0 wrote them, or only a part of one. Give the "
            "checkpoint with all its files, or restore it where it was made and call model.save_weights('x.h5')"
        )
    else:
        with open_keras_file(path) as file:
            yield file


def _read_any_format(path: Path, stack: contextlib.ExitStack) -> KerasFile:
    """Read a file in the format that its content shows, since HDF5 files named .keras exist."""
    if path.is_dir() and not (path / CONFIG).exists() and (path / _TFJS_MODEL).exists():
        path = file_inside(path, _TFJS_MODEL)
    if path.is_dir():
        return _read_folder(path, stack)
    start = first_bytes(path)
    if start.startswith(hdf5.MAGIC):
        return _read_hdf5(stack.enter_context(hdf5.open_file(path)), path.stat().st_size)
    if start.startswith(b"PK"):
        return _read_zip(path, stack)
    if _JSON_START.match(start):
        return _read_json(path, stack)
    if file_kinds.kind_of(path) is file_kinds.YAML:
        return _read_yaml(path)
    raise TranslationError(
        f"this is a file that starts with {start[:16]!r}, not HDF5, a .keras archive, JSON or YAML. "
        f"If it holds a Keras model: {_RESAVE}"
    )


def _read_json_file(path: Path, what: str) -> dict[str, Any]:
    json_text.check_size(what, path.stat().st_size)
    return json_text.parse_object(what, path.read_bytes())


def _optional_text(fields: dict[str, Any], key: str) -> str | None:
    return str(fields[key]) if fields.get(key) else None


def _read_json(path: Path, stack: contextlib.ExitStack) -> KerasFile:
    content = _read_json_file(path, "the JSON")
    if "modelTopology" in content or "weightsManifest" in content:
        return _read_tfjs(content, path)
    if "weight_map" in content:
        return _read_sharded_weights(content["weight_map"], path.parent, stack)
    return _read_architecture(content, path.stat().st_size)


def _read_yaml(path: Path) -> KerasFile:
    from translator.keras.files import yaml_text  # late, since PyYAML is slow to import

    size = path.stat().st_size
    json_text.check_size("the YAML", size)
    return _read_architecture(yaml_text.parse_object(path.read_bytes()), size)


def _read_architecture(config: dict[str, Any], size: int) -> KerasFile:
    if "class_name" not in config:
        raise TranslationError(f"it has the keys {list(config)[:6]} and no class_name. Write it with to_json()")
    version = _optional_text(config, "keras_version")
    backend = _optional_text(config, "backend")
    if version and version.startswith(tfjs_config.VERSION_PREFIX):
        tfjs_config.adapt_architecture(config)
        backend = "tensorflow"
    return KerasFile(config, WeightStore(), version, backend, config.get("compile_config"), size)


def _read_tfjs(content: dict[str, Any], path: Path) -> KerasFile:
    """Read a model.json of TensorFlow.js. It may lack either the architecture or the weights."""
    topology = content.get("modelTopology")
    if content.get("format") == "graph-model" or (isinstance(topology, dict) and "node" in topology):
        raise TranslationError(
            "this is a TensorFlow.js graph model, which has ops and no layers. Translate the SavedModel or Keras file "
            "that it was converted from, or convert that with --output_format tfjs_layers_model"
        )
    file = KerasFile(None, WeightStore(), None, None, None, path.stat().st_size)
    if topology is not None:
        file = _read_tfjs_topology(topology, content.get("trainingConfig"), file.size)
    if not content.get("weightsManifest"):
        if topology is None:
            raise TranslationError("this TensorFlow.js model has neither layers nor weights. Save it again")
        return file
    manifest = tfjs_weights.read_manifest(content["weightsManifest"], path.parent)
    return replace(file, store=tfjs_weights.open_store(manifest), size=file.size + manifest.size, manifest=manifest)


def _read_tfjs_topology(topology: Any, javascript_training: Any, size: int) -> KerasFile:
    """Read the architecture, which the Python converter wraps as HDF5 does, and JavaScript saves bare."""
    config = topology.get("model_config", topology) if isinstance(topology, dict) else None
    if not isinstance(config, dict) or "class_name" not in config:
        raise TranslationError("its modelTopology holds no layers model. Save or convert the model again")
    versions = {key: topology[key] for key in ("keras_version", "backend") if key in topology}
    if "keras_version" not in config | versions:
        raise TranslationError("it has no keras_version, and versions differ in their numbers. Convert it again")
    tfjs_config.restore_input_shapes(config)
    file = _read_architecture(config | versions, size)
    compiled = topology.get("training_config") or tfjs_config.adapt_training_config(javascript_training)
    return replace(file, compiled=compiled or file.compiled)


def _read_sharded_weights(weight_map: Any, folder: Path, stack: contextlib.ExitStack) -> KerasFile:
    """Read Keras 3's x.weights.json, which names HDF5 files that each hold a part of one tree."""
    listed: Any = weight_map.values() if isinstance(weight_map, dict) else [None]
    names = [name for entry in listed for name in (entry if isinstance(entry, list) else [entry])]
    if not all(isinstance(name, str) and name.endswith(".h5") for name in names):
        raise TranslationError("its weight_map names other files than HDF5. Write it with Keras's model.save_weights")
    if len(set(names)) > limits.HDF5_SHARDS:
        raise TranslationError(
            f"it has {len(set(names)):,} shards, and the limit is {limits.HDF5_SHARDS}. Raise max_shard_size"
        )
    shards = {name: file_inside(folder, name) for name in sorted(set(names))}
    roots = []
    for name, shard in shards.items():
        with about(name):
            roots.append(stack.enter_context(hdf5.open_file(shard)))
    store = ArchiveStore(lambda: itertools.chain.from_iterable(root.walk() for root in roots))
    parts = list(dict.fromkeys(shard.resolve() for shard in shards.values()))
    return KerasFile(None, store, None, None, None, sum(part.stat().st_size for part in parts), parts=parts)


def _read_hdf5(root: hdf5.Group, size: int) -> KerasFile:
    config = root.text("model_config")
    weights = root.group("model_weights") or root
    version = root.text("keras_version") or weights.text("keras_version")
    backend = root.text("backend") or weights.text("backend")
    model = None if config is None else json_text.parse_object("model_config", config)
    return KerasFile(model, open_weight_store(weights, root), version, backend, _read_training_config(root), size)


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


def _assemble_archive(
    config: dict[str, Any], metadata: dict[str, Any], weights: hdf5.Group, size: int, path: Path
) -> KerasFile:
    version = _optional_text(metadata, "keras_version")
    if not version:
        raise TranslationError(f"{METADATA} has no keras_version, and versions differ in their numbers. Save it again")
    store = open_weight_store(weights)
    if isinstance(store, ArchiveStore):
        store.assets = list_assets(path)
    return KerasFile(config, store, version, None, config.get("compile_config"), size)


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
    config, metadata = (_read_json_file(path / name, name) for name in (CONFIG, METADATA))
    size = sum((path / name).stat().st_size for name in _MEMBERS)
    return _assemble_archive(config, metadata, stack.enter_context(hdf5.open_file(path / WEIGHTS)), size, path)


def _read_zip(path: Path, stack: contextlib.ExitStack) -> KerasFile:
    size = path.stat().st_size
    try:
        with zipfile.ZipFile(path) as archive:
            _check_members(archive.namelist())
            config, metadata = (_read_json_member(archive, name) for name in (CONFIG, METADATA))
            unzipped_size = archive.getinfo(WEIGHTS).file_size
            if unzipped_size > allowed_bytes(size):
                raise TranslationError(
                    f"{WEIGHTS} would swell a file of {size:,} bytes to {unzipped_size:,}, and the limit is "
                    f"{allowed_bytes(size):,}. If you trust it, unzip it and give the folder"
                )
            weights = _read_member(archive, WEIGHTS)
    except (*ZIP_ERRORS, OSError, ValueError) as error:
        raise TranslationError(f"the archive is truncated or damaged ({error}). Copy or download it again") from error
    return _assemble_archive(config, metadata, stack.enter_context(hdf5.open_file(weights)), size, path)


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
