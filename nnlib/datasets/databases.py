"""Caffe's databases, LMDB and LevelDB, and their records. Neither is ever written to or locked."""

import importlib
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import numpy as np
from google.protobuf.message import DecodeError

from nnlib.common.arrays import Array
from nnlib.data import binaryproto

_LMDB_FILE = "data.mdb"
_LEVELDB_FILE = "CURRENT"
# The library refuses to open one file twice, and a net's phases may share theirs.
_open_lmdbs: "weakref.WeakValueDictionary[tuple[int, ...], _Lmdb]" = weakref.WeakValueDictionary()


class Database(Protocol):
    def items(self) -> Iterator[tuple[bytes, bytes]]:
        """Yield the records in the order of their keys, which is Caffe's."""

    def get(self, key: bytes) -> bytes: ...


def is_database(path: Path) -> bool:
    return (path / _LMDB_FILE).is_file() or (path / _LEVELDB_FILE).is_file()


def open_database(path: Path) -> Database:
    if (path / _LMDB_FILE).is_file():
        status = (path / _LMDB_FILE).stat()
        identity = status.st_dev, status.st_ino, status.st_mtime_ns
        return _open_lmdbs.get(identity) or _open_lmdbs.setdefault(identity, _Lmdb(path))
    if (path / _LEVELDB_FILE).is_file():
        return _LevelDb(path)
    raise ValueError(
        f"it is no database: an LMDB is a folder with {_LMDB_FILE}, and a LevelDB one with {_LEVELDB_FILE}"
    )


def _import_library(name: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise ValueError(
            f"reading it needs the package {name}. In nn2dml's clone, run: pip install '.[{extra}]'"
        ) from None


class _Lmdb:
    def __init__(self, path: Path) -> None:
        lmdb = _import_library("lmdb", "lmdb")
        self._error = lmdb.Error
        try:
            self._environment = lmdb.open(str(path), readonly=True, lock=False)
            size = (self._environment.info()["last_pgno"] + 1) * self._environment.stat()["psize"]
        except lmdb.Error as error:
            raise ValueError(f"it cannot be opened ({error})") from error
        # The file is mapped, so reading past its end would kill the process.
        if (path / _LMDB_FILE).stat().st_size < size:
            raise ValueError(f"it is truncated: {_LMDB_FILE} should have {size:,} bytes. Copy it again")

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        try:
            with self._environment.begin() as transaction:
                yield from transaction.cursor()
        except self._error as error:
            raise ValueError(f"it is damaged ({error})") from error

    def get(self, key: bytes) -> bytes:
        with self._environment.begin() as transaction:
            return transaction.get(key)


class _LevelDb:
    """LevelDB locks and rewrites what it opens, so it gets a folder of its own, with links to the large tables."""

    def __init__(self, path: Path) -> None:
        plyvel = _import_library("plyvel", "leveldb")
        self._error = plyvel.Error
        scratch = Path(tempfile.mkdtemp(prefix="nn2dml-"))
        weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        for file in filter(Path.is_file, path.iterdir()):
            if file.suffix in (".ldb", ".sst"):
                (scratch / file.name).symlink_to(file.resolve())
            elif file.suffix == ".log" or file.name.startswith((_LEVELDB_FILE, "MANIFEST")):
                shutil.copyfile(file, scratch / file.name)
        try:
            self._database = plyvel.DB(str(scratch), paranoid_checks=True)
        except plyvel.Error as error:
            raise ValueError(f"it is damaged ({error})") from error

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        try:
            yield from self._database.iterator(verify_checksums=True)
        except self._error as error:
            raise ValueError(f"it is damaged ({error})") from error

    def get(self, key: bytes) -> bytes:
        return self._database.get(key)


def name_record(key: bytes) -> str:
    return f"record {key.decode(errors='replace')[:80]!r}"


def parse_record(contents: bytes) -> Any:
    """Return a Datum, whose sizes fit its values unless it is encoded."""
    try:
        datum = binaryproto.message_class("Datum").FromString(contents)
    except DecodeError:
        raise ValueError("it is damaged, or is no Datum of Caffe's") from None
    count = len(datum.data) or len(datum.float_data)
    shape = datum.channels, datum.height, datum.width
    if not count or not (datum.encoded or (min(shape) > 0 and count == shape[0] * shape[1] * shape[2])):
        raise ValueError(f"it has the shape {shape} and {count} values, so it is damaged or is no Datum of Caffe's")
    return datum


def read_raw_values(datum: Any) -> Array:
    """Return those of a record that is not encoded, as (channels, height, width)."""
    values = np.frombuffer(datum.data, "uint8") if datum.data else np.array(datum.float_data, "float32")
    return values.reshape(datum.channels, datum.height, datum.width)
