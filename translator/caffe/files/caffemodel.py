"""Reading blobs by layer name from a .caffemodel or .caffemodel.h5."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from nnlib.common.arrays import Array
from nnlib.storage import file_kinds
from translator.caffe.files import paths, schema
from translator.caffe.files.schema import Message
from translator.common import hdf5, limits
from translator.common.errors import TranslationError, first_bytes, naming_other_kinds, refuse_other_kinds

# Caffe saves the Split layers too that it inserts.
_STORED_LAYERS = 2 * limits.LAYERS
_SUFFIXES = ".caffemodel", ".caffemodel.h5"
_EXPECTED = ".caffemodel", file_kinds.CAFFEMODEL, file_kinds.HDF5


@dataclass(frozen=True)
class ProtoBlob:
    _blob: Message

    @property
    def shape(self) -> tuple[int, ...]:
        old = ("num", "channels", "height", "width")
        if any(map(self._blob.HasField, old)):
            return tuple(getattr(self._blob, field) for field in old)
        if (axes := len(self._blob.shape.dim)) > limits.AXES:
            raise TranslationError(f"a blob has {axes:,} axes, but the limit is {limits.AXES}. Save it with Caffe")
        return tuple(self._blob.shape.dim)

    def read(self) -> Array:
        values = self._blob.double_data or self._blob.data
        if len(values) != math.prod(self.shape):
            raise TranslationError(f"a blob of shape {self.shape} holds {len(values)} float values. Save it with Caffe")
        return np.array(values, "float32")


Blob: TypeAlias = ProtoBlob | hdf5.StoredArray
Weights: TypeAlias = dict[str, Sequence[Blob | None]]
"""None is a shared blob, which HDF5 stores only with its first layer."""


def beside(net: Path) -> Path | None:
    return next(filter(os.path.isfile, (net.with_name(net.stem + suffix) for suffix in _SUFFIXES)), None)


def names_near(net: Path) -> list[str]:
    """Return the weight files in a net's folder, whatever their stems."""
    return sorted(path.name for suffix in _SUFFIXES for path in net.parent.glob(f"*{suffix}"))


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Weights]:
    with contextlib.ExitStack() as stack:
        with naming_other_kinds(path, *_EXPECTED):
            stored = _read(path, stack)
        if not stored:  # another protobuf message can pass for a net without blobs
            refuse_other_kinds(path, *_EXPECTED)
        yield stored


def _read(path: Path, stack: contextlib.ExitStack) -> Weights:
    if first_bytes(path).startswith(hdf5.MAGIC):
        return _from_hdf5(stack.enter_context(hdf5.open_file(path)))
    paths.check_size(path, limits.CAFFEMODEL_BYTES)
    return _from_binary(path.read_bytes())


def proto_blobs(layer: Message) -> list[ProtoBlob]:
    _check_blob_count(len(layer.blobs))
    return list(map(ProtoBlob, layer.blobs))


def _check_blob_count(count: int) -> None:
    if count > limits.BLOBS:
        raise TranslationError(f"a layer has {count:,} blobs, but the limit is {limits.BLOBS}. Save it with Caffe")


def _from_binary(data: bytes) -> Weights:
    file = schema.new("WeightFile")
    try:
        file.ParseFromString(data)
    except DecodeError:
        file.Clear()
    if not (count := len(file.layer) + len(file.layers)):
        raise TranslationError("it is truncated, or is no .caffemodel. Copy or download the trained weights again")
    if count > _STORED_LAYERS:
        raise TranslationError(f"it has {count:,} layers, but the limit is {_STORED_LAYERS:,}. Split the net")
    layers = [*file.layer, *(old.layer if old.HasField("layer") else old for old in file.layers)]
    return {layer.name.decode(errors="replace"): proto_blobs(layer) for layer in layers if layer.blobs}


def _from_hdf5(root: hdf5.Group) -> Weights:
    data = root.group("data")
    if data is None:
        raise TranslationError(
            "this HDF5 file has no group 'data', so it holds no Caffe weights. Give a .caffemodel.h5, "
            "or for a Keras file use keras2dml"
        )
    found: dict[str, dict[int, hdf5.StoredArray]] = {}
    for path, node in data.walk():
        layer, _, position = path.rpartition("/")
        if isinstance(node, hdf5.StoredArray) and position.isdecimal() and len(position) < 10:
            _check_blob_count(int(position) + 1)
            found.setdefault(layer, {})[int(position)] = node
    return {layer: [blobs.get(i) for i in range(max(blobs) + 1)] for layer, blobs in found.items()}
