"""Reads HDF5 files safely, and changes copies of them.

No link, external storage or virtual dataset is followed, and damage becomes a refusal.
"""

import contextlib
import math
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from nnlib.common import Array
from translator.common import limits
from translator.common.errors import TranslationError
from translator.common.stored_arrays import StoredArray

MAGIC = b"\x89HDF\r\n\x1a\n"
_MAX_NAMES = 10 * limits.LAYERS
"""One list can name all arrays of all layers."""


@contextlib.contextmanager
def _refuse_damage() -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise TranslationError(f"the HDF5 data is truncated or damaged ({error}). Copy or download it again") from error


def _read_dataset(name: str, dataset: h5py.Dataset, footprint: int) -> Array:
    with _refuse_damage():
        if dataset.dtype.kind not in "fiu":
            raise TranslationError(f"{name!r} holds {dataset.dtype}, not numbers. Save it as float32")
        if not _is_all_stored(dataset, footprint):
            raise TranslationError(f"{name!r} has a shape but no values, or only some. Save the model again")
        return np.asarray(dataset[()])


def _is_all_stored(dataset: h5py.Dataset, footprint: int) -> bool:
    """Whether the file holds every value. HDF5 would give zeros for the rest."""
    if chunk := dataset.chunks:
        return bool(dataset.id.get_num_chunks() * math.prod(chunk) >= footprint)
    return not footprint or bool(dataset.id.get_storage_size())


def _describe_dataset(dataset: h5py.Dataset) -> StoredArray:
    # Even to ask for the shape of a virtual dataset can open its sources.
    if dataset.is_virtual or dataset.external:
        raise TranslationError(f"{dataset.name!r} is stored in another file, which is never read. Save it whole")
    shape = dataset.shape or ()
    chunk = dataset.chunks or (1,) * len(shape)
    footprint = math.prod(size + -size % step for size, step in zip(shape, chunk, strict=True))
    name = _decode(dataset.name)
    return StoredArray(name, shape, dataset.dtype.name, footprint, lambda: _read_dataset(name, dataset, footprint))


@dataclass(frozen=True)
class Group:
    _group: h5py.Group

    def _open_child(self, name: str) -> "Group | StoredArray | None":
        with _refuse_damage():
            links = self._group.id.links
            if not links.exists(name.encode()):
                return None
            if links.get_info(name.encode()).type != h5py.h5l.TYPE_HARD:
                raise TranslationError(f"{name!r} is an HDF5 link, which is never followed. Save the model whole")
            child = self._group[name]
            if isinstance(child, h5py.Group):
                return Group(child)
            if not isinstance(child, h5py.Dataset):
                raise TypeError(f"{name!r} is neither a group nor an array")
            return _describe_dataset(child)

    def find(self, path: str) -> "Group | StoredArray | None":
        node: Group | StoredArray | None = self
        for name in filter(None, path.split("/")):
            node = node._open_child(name) if isinstance(node, Group) else None
        return node

    def group(self, path: str) -> "Group | None":
        node = self.find(path)
        return node if isinstance(node, Group) else None

    def names(self) -> list[str]:
        with _refuse_damage():
            return [_decode(name) for name in self._group]

    def walk(self) -> Iterator[tuple[str, "Group | StoredArray"]]:
        """Yield all that lies below, with its path."""
        pending = [("", self)]
        seen = {self._group}
        while pending:
            prefix, group = pending.pop()
            for name in group.names():
                with _refuse_damage():
                    # HDF5 would take a name with a slash for a path, and follow any link on the way.
                    child = None if "/" in name else group._open_child(name)
                    if child is None:
                        raise KeyError(prefix + name)
                    if isinstance(child, Group):
                        if child._group in seen or prefix.count("/") >= limits.NESTING:
                            raise TranslationError(
                                f"the group {prefix + name!r:.80} repeats, or lies more than {limits.NESTING} levels "
                                "deep. Save the model again"
                            )
                        seen.add(child._group)
                        pending.append((f"{prefix}{name}/", child))
                yield prefix + name, child

    def check_self_contained(self) -> None:
        """Refuse a link, external storage or a virtual dataset anywhere below, which other readers would follow."""
        for _ in self.walk():
            pass

    def _read_attribute(self, name: str) -> Any:
        attributes = self._group.attrs
        if not h5py.h5a.exists(self._group.id, name.encode()):
            return None
        stored = attributes.get_id(name)
        # HDF5 can crash in converting a string whose type is damaged.
        if stored.get_type().get_class() not in (h5py.h5t.STRING, h5py.h5t.INTEGER, h5py.h5t.FLOAT):
            raise TypeError(f"{name} holds neither text nor numbers")
        size = stored.get_type().get_size() * math.prod(stored.shape or ())
        if size > limits.TEXT_BYTES:
            raise TranslationError(
                f"the attribute {name} has {size:,} bytes, and the limit is {limits.TEXT_BYTES:,}. Save the model again"
            )
        return attributes[name]

    def read_string(self, name: str) -> str | None:
        """Return the text of a dataset that is one short string of fixed length, such as a path."""
        array = self._open_child(name)
        if not isinstance(array, StoredArray) or array.footprint != 1:
            return None
        with _refuse_damage():
            dataset = self._group[name]
            is_short_text = dataset.dtype.kind == "S" and dataset.dtype.itemsize <= limits.ARRAY_NAME_BYTES
            return _decode(np.asarray(dataset[()]).item()) if is_short_text else None

    def text(self, attribute: str) -> str | None:
        with _refuse_damage():
            value = self._read_attribute(attribute)
            return None if value is None else _decode(value)

    def texts(self, attribute: str) -> list[str] | None:
        with _refuse_damage():
            values = self._read_attribute(attribute)
            if values is None:
                return None
            if np.ndim(values) != 1:
                raise TypeError(f"{attribute} is no list")
            if len(values) > _MAX_NAMES:
                raise TranslationError(
                    f"{attribute} lists {len(values):,} names, and the limit is {_MAX_NAMES:,}. Save the model again"
                )
            return [_decode(value) for value in values]


def _decode(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


@contextlib.contextmanager
def open_file(source: Path | IO[bytes]) -> Iterator[Group]:
    with _refuse_damage():
        file = h5py.File(source, "r")
    with file:
        yield Group(file)


def write_copy(
    source: Path,
    copy: Path,
    arrays: Mapping[str, Array],
    texts: Mapping[str, str] | None = None,
    without: Collection[str] = (),
) -> None:
    """Copy a file with other values for those of `arrays` that it has, and with other `texts` as its root's attributes.

    The paths in `without` are left out. An array keeps its type, unless that would round a new value.
    """
    with open_file(source) as root:
        dropped = {f"/{path}" for path, _ in root.walk() if path in without}  # which also refuses any link
    if dropped:
        with h5py.File(source, "r") as old, h5py.File(copy, "w") as new:
            _copy_group(old, new, dropped)
    else:
        shutil.copyfile(source, copy)
    if arrays or texts:
        with h5py.File(copy, "r+") as file:
            file.attrs.update(texts or {})
            for name in filter(file.__contains__, arrays):
                _replace_dataset(file, name, arrays[name])


def _copy_group(old: h5py.Group, new: h5py.Group, dropped: Collection[str]) -> None:
    """Copy all but the paths in `dropped`. To delete them from a copy would not free their space."""
    _copy_attributes(old, new)
    for name, child in old.items():
        if child.name in dropped:
            continue
        if any(path.startswith(f"{child.name}/") for path in dropped):
            _copy_group(child, new.create_group(name), dropped)
        else:
            old.copy(name, new)


def _copy_attributes(source: h5py.HLObject, target: h5py.HLObject) -> None:
    with _refuse_damage():
        for name, value in source.attrs.items():
            target.attrs.create(name, value, dtype=source.attrs.get_id(name).dtype)


def _replace_dataset(file: h5py.File, name: str, values: Array) -> None:
    old = file[name]
    with np.errstate(all="ignore"):
        narrowed = values.astype(old.dtype, copy=False)
    is_exact = np.array_equal(narrowed, values, equal_nan=True)
    if is_exact and values.shape == old.shape and not old.scaleoffset:  # a filter that rounds
        old[...] = narrowed
    else:
        del file[name]
        _copy_attributes(old, file.create_dataset(name, data=narrowed if is_exact else values))
