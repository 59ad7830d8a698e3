"""Reading blobs by layer name from a .caffemodel or .caffemodel.h5."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from nnlib.arrays import Array
from translator import hdf5
from translator.caffe import schema
from translator.caffe.schema import Message
from translator.errors import TranslationError, first_bytes


@dataclass(frozen=True)
class ProtoBlob:
    _blob: Message

    @property
    def shape(self) -> tuple[int, ...]:
        old = ("num", "channels", "height", "width")
        if any(map(self._blob.HasField, old)):
            return tuple(getattr(self._blob, field) for field in old)
        return tuple(self._blob.shape.dim)

    def read(self) -> Array:
        values = self._blob.double_data or self._blob.data
        if len(values) != math.prod(self.shape):
            raise TranslationError(f"a blob of shape {self.shape} holds {len(values)} float values. Save it with Caffe")
        return np.array(values, "float32")


Blob: TypeAlias = ProtoBlob | hdf5.Dataset
Weights: TypeAlias = dict[str, Sequence[Blob | None]]
"""None is a shared blob, which HDF5 stores only with its first layer."""


def beside(net: Path) -> Path | None:
    candidates = (net.with_name(net.stem + suffix) for suffix in (".caffemodel", ".caffemodel.h5"))
    return next((path for path in candidates if path.is_file()), None)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Weights]:
    if first_bytes(path).startswith(hdf5.MAGIC):
        with hdf5.opened(path) as root:
            yield _from_hdf5(root)
    else:
        yield _from_binary(path.read_bytes())


def _from_binary(data: bytes) -> Weights:
    file = schema.new("WeightFile")
    with contextlib.suppress(DecodeError):
        file.ParseFromString(data)
        layers = [*file.layer, *(old.layer if old.HasField("layer") else old for old in file.layers)]
        if layers:
            return {
                layer.name.decode(errors="replace"): list(map(ProtoBlob, layer.blobs))
                for layer in layers
                if layer.blobs
            }
    raise TranslationError("it is truncated, or is no .caffemodel. Copy or download the trained weights again")


def _from_hdf5(root: hdf5.Group) -> Weights:
    data = root.group("data")
    if data is None:
        raise TranslationError(
            "this HDF5 file has no group 'data', so it holds no Caffe weights. Give a .caffemodel.h5"
        )
    found: dict[str, dict[int, hdf5.Dataset]] = {}
    for path, node in data.walk():
        layer, _, position = path.rpartition("/")
        if isinstance(node, hdf5.Dataset) and position.isdecimal() and len(position) < 3:
            found.setdefault(layer, {})[int(position)] = node
    return {layer: [blobs.get(i) for i in range(max(blobs) + 1)] for layer, blobs in found.items()}
