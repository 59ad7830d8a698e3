"""Copies a Keras file with other arrays or another config, whichever container holds its HDF5 data."""

import contextlib
import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nnlib.common import Array
from translator.common import hdf5
from translator.common.errors import TranslationError, first_bytes
from translator.common.stored_arrays import StoredArray
from translator.keras.files import container
from translator.keras.files.budget import allowed_bytes
from translator.keras.files.checkpoint_store import CheckpointStore
from translator.keras.files.container import CONFIG, METADATA, WEIGHTS
from translator.keras.files.folders import ZIP_ERRORS, file_inside
from translator.keras.saved_model import find_folder


class KerasTemplate:
    """A file to copy. It stays open, and its copies may use the disk, until `stack` closes."""

    def __init__(self, path: Path, stack: contextlib.ExitStack) -> None:
        if find_folder(path):
            raise _unwritable_error("a SavedModel")
        file = stack.enter_context(container.open_weights_file(path))
        if isinstance(file.store, CheckpointStore):
            raise _unwritable_error("a TensorFlow checkpoint")
        if file.manifest:
            raise _unwritable_error("a TensorFlow.js model")
        if not file.store:
            raise TranslationError("it holds no Keras weights. Give the file that the folder's weights came from")
        self.path = path
        self.config = file.config
        self.backend = file.backend
        self.shards = list(file.parts)
        self.is_archive = path.is_dir() or first_bytes(path).startswith(b"PK")
        self._stack = stack
        self._hdf5_files = self.shards or [self._unpack_weights() if self.is_archive else path]
        roots = [stack.enter_context(hdf5.open_file(each)) for each in self._hdf5_files]
        nodes = [each for root in roots for each in root.walk()]
        self._optimizer_paths = {path for path, _ in nodes if file.store.is_optimizer_state(path)}
        arrays = {path: node for path, node in nodes if isinstance(node, StoredArray)}
        self.arrays = {array.name: array for path, array in arrays.items() if path not in self._optimizer_paths}
        self.has_optimizer_state = len(self.arrays) < len(arrays)

    def make_variant(self, arrays: Mapping[str, Array], config: dict[str, Any] | None = None) -> "KerasTemplate":
        """Return a temporary copy with these changes."""
        file = self._make_scratch() / self.path.name
        self.write(file, arrays, config)
        return KerasTemplate(file, self._stack)

    def write(
        self, file: Path, arrays: Mapping[str, Array], config: dict[str, Any] | None = None, drops_state: bool = False
    ) -> list[Path]:
        """Write a copy with other values for `arrays`. Return its shards, if it has any."""
        without = self._optimizer_paths if drops_state else set()
        if self.shards:
            return self._write_shards(file, arrays, without)
        if self.is_archive:
            weights = self._make_scratch() / WEIGHTS
            hdf5.write_copy(self._hdf5_files[0], weights, arrays, without=without)
            self._write_archive(file, weights, config)
            weights.unlink()
        else:
            texts = {"model_config": json.dumps(config)} if config else {}
            hdf5.write_copy(self.path, file, arrays, texts, without)
        return []

    def _make_scratch(self) -> Path:
        return Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="nn2dml-")))

    def _unpack_weights(self) -> Path:
        if self.path.is_dir():
            return self.path / WEIGHTS
        with self._open_zip() as archive:
            return Path(archive.extract(WEIGHTS, self._make_scratch()))

    @contextlib.contextmanager
    def _open_zip(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                if sum(member.file_size for member in archive.infolist()) > allowed_bytes(self.path.stat().st_size):
                    raise TranslationError("its members would swell too much. If you trust it, unzip it and give that")
                yield archive
        except ZIP_ERRORS as error:
            raise TranslationError(f"the archive is damaged ({error}). Copy or download it again") from error

    def _write_archive(self, file: Path, weights: Path, config: dict[str, Any] | None) -> None:
        """The copy is zipped even if the source is a folder."""
        with zipfile.ZipFile(file, "w") as copy:
            for name, content in self._read_other_members():
                copy.writestr(zipfile.ZipInfo(name), json.dumps(config) if config and name == CONFIG else content)
            with weights.open("rb") as data:
                member = zipfile.ZipInfo(WEIGHTS)
                member.file_size = weights.stat().st_size  # which decides on Zip64
                with copy.open(member, "w") as target:
                    shutil.copyfileobj(data, target)

    def _read_other_members(self) -> Iterator[tuple[str, bytes]]:
        if self.path.is_dir():
            assets = sorted(each for each in (self.path / "assets").rglob("*") if not each.is_dir())
            for name in METADATA, CONFIG, *(each.relative_to(self.path).as_posix() for each in assets):
                yield name, file_inside(self.path, name, may_be_empty=True).read_bytes()
        else:
            with self._open_zip() as archive:
                yield from ((name, archive.read(name)) for name in dict.fromkeys(archive.namelist()) if name != WEIGHTS)

    def _write_shards(self, file: Path, arrays: Mapping[str, Array], without: set[str]) -> list[Path]:
        """Name them after their index, as Keras does."""
        stem = file.name.removesuffix(".json").removesuffix(".weights")
        copies = {shard: file.with_name(f"{stem}_{i:05}.weights.h5") for i, shard in enumerate(self.shards)}
        for shard, copy in copies.items():
            hdf5.write_copy(shard, copy, arrays, without=without)

        def rename(entry: str | list[str]) -> str | list[str]:
            if isinstance(entry, list):
                return [str(rename(name)) for name in entry]
            return copies[(self.path.parent / entry).resolve()].name

        index = json.loads(self.path.read_bytes())
        groups = [group for group in index["weight_map"] if group.lstrip("/") not in without]
        index["weight_map"] = {group: rename(index["weight_map"][group]) for group in groups}
        file.write_text(json.dumps(index, indent=4), encoding="utf-8")
        return list(copies.values())


def _unwritable_error(kind: str) -> TranslationError:
    return TranslationError(
        f"this is {kind}, which cannot be written. Save the same model from Keras as .h5 or .keras, and give that as "
        "--like. Or export to ONNX"
    )
