"""Rows in temporary files, so that any of them can be read at once without holding them in memory."""

import marshal
import tempfile
import threading
import weakref
import zlib
from collections.abc import Sequence
from typing import IO

import numpy as np

from nnlib.common.arrays import Array

_MARSHAL_VERSION = 2
"""Later ones write an object that occurs twice in another way, and so equal rows would get unlike checksums."""


class RowStore:
    """Each row's numbers are one record. Its texts and files lie in a heap, and the record says where.

    The files have no names, so they are gone however the process ends. They are read and not mapped, since a mapped
    file counts as the process's memory.
    """

    def __init__(self) -> None:
        self._records = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._heap = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.close = weakref.finalize(self, _close_all, [self._records, self._heap])
        self._lock = threading.Lock()
        self._layout = np.dtype([])
        self._in_heap: list[int] = []
        """The positions of the arrays of texts or files."""
        self._array_count = 0
        self.count = 0
        self._checksum = 0
        self._heap_checksum = 0

    def append(self, arrays: Sequence[Array]) -> None:
        """Add a batch. Its arrays have the types and the rows' shapes of the first batch."""
        if not self.count:
            self._array_count = len(arrays)
            self._in_heap = [i for i, x in enumerate(arrays) if x.dtype.hasobject]
            fields = [(str(i), x.dtype, x.shape[1:]) for i, x in enumerate(arrays) if not x.dtype.hasobject]
            self._layout = np.dtype([*fields, ("span", "int64", (2 if self._in_heap else 0,))])
        records = np.empty(len(arrays[0]), self._layout)
        for position, array in enumerate(arrays):
            if position not in self._in_heap:
                records[str(position)] = array
        if self._in_heap:
            rows = zip(*(arrays[position].tolist() for position in self._in_heap), strict=True)
            packed = [marshal.dumps(row, _MARSHAL_VERSION) for row in rows]
            sizes = np.fromiter(map(len, packed), "int64")
            records["span"] = np.column_stack([self._heap.tell() + np.cumsum(sizes) - sizes, sizes])
            heap = b"".join(packed)
            _write(self._heap, heap)
            self._heap_checksum = zlib.crc32(heap, self._heap_checksum)
        content = records.tobytes()
        _write(self._records, content)
        self._checksum = zlib.crc32(content, self._checksum)
        self.count += len(records)

    def describe(self) -> str:
        return f"checksum {self._checksum:08x}{self._heap_checksum:08x}"

    def read(self, rows: Array | slice) -> list[Array]:
        size = self._layout.itemsize
        if isinstance(rows, slice):
            spans = [(rows.start * size, (rows.stop - rows.start) * size)]
        else:
            spans = [(row * size, size) for row in rows.tolist()]
        with self._lock:
            records = np.frombuffer(b"".join(_read_spans(self._records, spans)), self._layout)
            packed = _read_spans(self._heap, records["span"].tolist()) if self._in_heap else []
        cells = dict(zip(self._in_heap, zip(*map(marshal.loads, packed), strict=True), strict=True))
        return [
            np.array(cells[position], object) if position in cells else records[str(position)].copy()
            for position in range(self._array_count)
        ]


def _close_all(files: Sequence[IO[bytes]]) -> None:
    for file in files:
        file.close()


def _write(file: IO[bytes], content: bytes) -> None:
    unwritten = memoryview(content)
    try:
        while unwritten:
            unwritten = unwritten[file.write(unwritten) :]
    except OSError as error:
        raise OSError(
            f"cannot copy the table's rows to {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a larger disk"
        ) from error


def _read_spans(file: IO[bytes], spans: Sequence[Sequence[int]]) -> list[bytes]:
    parts = []
    for start, size in spans:
        file.seek(start)
        part = file.read(size)
        while len(part) < size:  # one call gives at most 2 GB
            part += file.read(size - len(part))
        parts.append(part)
    return parts
