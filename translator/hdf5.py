"""The one way to read HDF5 files. It follows nothing that could lead outside the file."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import h5py
import numpy as np

from nnlib.arrays import Array
from translator.errors import TranslationError

MAGIC = b"\x89HDF\r\n\x1a\n"
_MAX_DEPTH = 100


@contextlib.contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise TranslationError(f"the HDF5 data is truncated or damaged ({error}). Copy or download it again") from error


@dataclass(frozen=True)
class Dataset:
    """An array that has not been read yet, so that its shape can be checked first."""

    name: str
    shape: tuple[int, ...]
    _dataset: h5py.Dataset

    def read(self) -> Array:
        with _refusing_damage():
            if self._dataset.is_virtual or self._dataset.external:
                raise TranslationError(f"{self.name!r} is stored in another file, which is never read. Save it whole")
            if self._dataset.dtype.kind not in "fiu":
                raise TranslationError(f"{self.name!r} holds {self._dataset.dtype}, not numbers. Save it as float32")
            if self._dataset.size and not self._dataset.id.get_storage_size():
                raise TranslationError(f"{self.name!r} has a shape but no values. Save the model again")
            return np.asarray(self._dataset[()], "float32")


@dataclass(frozen=True)
class Group:
    _group: h5py.Group

    def _child(self, name: str) -> "Group | Dataset | None":
        with _refusing_damage():
            link = self._group.get(name, getlink=True)
            if link is None:
                return None
            if not isinstance(link, h5py.HardLink):
                raise TranslationError(f"{name!r} is an HDF5 link, which is never followed. Save the model whole")
            child = self._group[name]
            return Group(child) if isinstance(child, h5py.Group) else Dataset(child.name, child.shape or (), child)

    def find(self, path: str) -> "Group | Dataset | None":
        node: Group | Dataset | None = self
        for name in filter(None, path.split("/")):
            node = node._child(name) if isinstance(node, Group) else None
        return node

    def group(self, path: str) -> "Group | None":
        return found if isinstance(found := self.find(path), Group) else None

    def names(self) -> list[str]:
        with _refusing_damage():
            return [_text(name) for name in self._group]

    def walk(self) -> Iterator[tuple[str, "Group | Dataset"]]:
        """Yield all that lies below, with its path."""
        pending, seen = [("", self)], {self._group}
        while pending:
            prefix, group = pending.pop()
            for name in group.names():
                child = group._child(name)
                if isinstance(child, Group):
                    if child._group in seen or prefix.count("/") > _MAX_DEPTH:
                        raise TranslationError(f"the group {prefix + name!r} repeats or nests without end")
                    seen.add(child._group)
                    pending.append((f"{prefix}{name}/", child))
                if child:
                    yield prefix + name, child

    def text(self, attribute: str) -> str | None:
        with _refusing_damage():
            value = self._group.attrs.get(attribute)
            return None if value is None else _text(value)

    def texts(self, attribute: str) -> list[str] | None:
        with _refusing_damage():
            values = self._group.attrs.get(attribute)
            return None if values is None else [_text(value) for value in values]


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


@contextlib.contextmanager
def opened(source: Path | IO[bytes]) -> Iterator[Group]:
    with _refusing_damage():
        file = h5py.File(source, "r")
    with file:
        yield Group(file)
