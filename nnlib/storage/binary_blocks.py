"""SystemDS's binary matrices: a Hadoop sequence file of tiles, big-endian, beside a JSON description."""

import itertools
import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnlib.common.arrays import Array, move_to
from nnlib.common.dtypes import FLOAT32
from nnlib.common.sparse import is_sparse

_TILE = 1000
_CLASSES = [b"org.apache.sysds.runtime.matrix.data.MatrixIndexes", b"org.apache.sysds.runtime.matrix.data.MatrixBlock"]
_HEADER = b"SEQ\6" + b"".join(bytes([len(name)]) + name for name in _CLASSES) + bytes(6)
# Any 16 bytes serve. Readers find them to split a large file.
_MARKER = bytes.fromhex("9b1d47e25c03a8f6713ec4d0852b6fa9")
# The record's length, the key's length, the tile's row and column from 1, its rows and columns, and its kind.
_RECORD = struct.Struct(">iiqqiiB")
_LENGTHS = 8
_EMPTY, _TRIPLES, _SPARSE_ROWS, _DENSE = range(4)
_PAIR = np.dtype([("index", ">i4"), ("value", ">f8")])
_TRIPLE = np.dtype([("row", ">i4"), ("column", ">i4"), ("value", ">f8")])


def _metadata_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.mtd")


def _encode_tile(tile: Any, dtype: DTypeLike) -> tuple[int, int, bytes]:
    """Return a tile's count of values that are not zero, its kind and its bytes."""
    if not is_sparse(tile):
        dense = move_to(tile, np, dtype)
        return int(np.count_nonzero(dense)), _DENSE, dense.astype(">f8").tobytes()
    tile = tile.astype(dtype)
    tile.eliminate_zeros()
    if not tile.nnz:
        return 0, _EMPTY, b""
    pairs = np.rec.fromarrays([tile.indices, tile.data], _PAIR)
    rows = (struct.pack(">i", len(row)) + row.tobytes() for row in np.split(pairs, tile.indptr[1:-1]))
    return tile.nnz, _SPARSE_ROWS, struct.pack(">i", tile.nnz) + b"".join(rows)


def write(path: Path, matrix: Any, dtype: DTypeLike = FLOAT32) -> None:
    """Write the values as `dtype` holds them, a tile at a time. A matrix in compressed rows stays sparse."""
    rows, columns = matrix.shape
    nonzeros = 0
    with path.open("wb") as file:
        file.write(_HEADER + _MARKER)
        for top, left in itertools.product(range(0, rows, _TILE), range(0, columns, _TILE)):
            tile = matrix[top : top + _TILE, left : left + _TILE]
            count, kind, payload = _encode_tile(tile, dtype)
            nonzeros += count
            if top or left:
                file.write(struct.pack(">i", -1) + _MARKER)
            length = _RECORD.size - _LENGTHS + len(payload)
            file.write(_RECORD.pack(length, 16, top // _TILE + 1, left // _TILE + 1, *tile.shape, kind))
            file.write(payload)
    fields = {"data_type": "matrix", "value_type": "double", "rows": rows, "cols": columns}
    fields |= {"rows_in_block": _TILE, "cols_in_block": _TILE, "nnz": nonzeros, "format": "binary"}
    _metadata_path(path).write_text(json.dumps(fields, indent=2) + "\n", newline="\n")


def read(path: Path, dtype: DTypeLike = FLOAT32) -> Array:
    """Return a matrix that is one file or a folder of parts."""
    try:
        fields = json.loads(_metadata_path(path).read_bytes())
        if fields["format"] != "binary":
            raise ValueError(f"its format is {fields['format']!r}, not 'binary'")
        matrix = np.zeros((fields["rows"], fields["cols"]), dtype)
        step = int(fields["rows_in_block"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{_metadata_path(path)} does not describe a binary matrix: {error}") from error
    for part in sorted(path.glob("[!._]*")) if path.is_dir() else [path]:
        try:
            for row, column, tile in _read_tiles(part):
                matrix[row * step : row * step + step, column * step : column * step + step] = tile
        except (struct.error, ValueError) as error:
            raise ValueError(f"{part} is damaged: {error}") from error
    return matrix


def _read_tiles(path: Path) -> Iterator[tuple[int, int, Array]]:
    with path.open("rb") as file:
        if not file.read(len(_HEADER) + len(_MARKER)).startswith(_HEADER):
            raise ValueError("it does not start as an uncompressed binary matrix")
        while start := file.read(4):
            if struct.unpack(">i", start) == (-1,):
                file.read(len(_MARKER))
                continue
            length, _, row, column, rows, columns, kind = _RECORD.unpack(start + file.read(_RECORD.size - 4))
            yield row - 1, column - 1, _decode_tile(kind, file.read(length + _LENGTHS - _RECORD.size), rows, columns)


def _read_counted_entries(payload: bytes, entry: np.dtype[np.void], offset: int) -> Array:
    """Read a count, then that many entries."""
    return np.frombuffer(payload, entry, struct.unpack_from(">i", payload, offset)[0], offset + 4)


def _decode_tile(kind: int, payload: bytes, rows: int, columns: int) -> Array:
    if kind == _DENSE:
        return np.frombuffer(payload, ">f8").reshape(rows, columns)
    tile = np.zeros((rows, columns))
    if kind == _TRIPLES and columns == 1:
        pairs = _read_counted_entries(payload, _PAIR, 0)
        tile[pairs["index"], 0] = pairs["value"]
    elif kind == _TRIPLES:
        triples = _read_counted_entries(payload, _TRIPLE, 0)
        tile[triples["row"], triples["column"]] = triples["value"]
    elif kind == _SPARSE_ROWS:
        offset = 4
        for row in tile:
            pairs = _read_counted_entries(payload, _PAIR, offset)
            row[pairs["index"]] = pairs["value"]
            offset += 4 + pairs.nbytes
    elif kind != _EMPTY:
        raise ValueError(f"a tile is of the unknown kind {kind}")
    return tile
