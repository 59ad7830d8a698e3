"""The blobs of a .caffemodel or .caffemodel.h5, by layer name."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from nnlib.common import Array
from nnlib.storage import file_kinds
from translator.caffe.files import paths, schema
from translator.caffe.files.schema import Message
from translator.common import hdf5, limits
from translator.common.errors import TranslationError, first_bytes, naming_other_kinds, refuse_other_kinds
from translator.common.stored_arrays import StoredArray

# Caffe saves the Split layers too that it inserts.
_MAX_STORED_LAYERS = 2 * limits.LAYERS
_SUFFIXES = ".caffemodel", ".caffemodel.h5"
_EXPECTED_KINDS = ".caffemodel", file_kinds.CAFFEMODEL, file_kinds.HDF5
_RAW_TYPES: dict[str, np.dtype] = {"FLOAT16": np.dtype("<f2"), "FLOAT": np.dtype("<f4"), "DOUBLE": np.dtype("<f8")}


@dataclass(frozen=True)
class ProtoBlob:
    """A BlobProto message, with the interface of an HDF5 array."""

    _blob: Message

    @functools.cached_property
    def _c3d_shape(self) -> tuple[int, ...] | None:
        """The five sizes of a blob of C3D 1.0, which has its width in the place of `data` and its values in `diff`."""
        if self._blob.data or not self._blob.diff:
            return None
        sizes = schema.new_message("C3DBlobProto")
        sizes.ParseFromString(self._blob.SerializeToString())
        return (sizes.num, sizes.channels, sizes.length, sizes.height, sizes.width) if sizes.width else None

    @property
    def shape(self) -> tuple[int, ...]:
        if self._c3d_shape:
            return self._c3d_shape
        legacy_fields = ("num", "channels", "height", "width")
        if any(map(self._blob.HasField, legacy_fields)):
            return tuple(getattr(self._blob, field) for field in legacy_fields)
        axes = len(self._blob.shape.dim)
        if axes > limits.AXES:
            raise TranslationError(f"a blob has {axes:,} axes, but the limit is {limits.AXES}. Save it with Caffe")
        return tuple(self._blob.shape.dim)

    def read(self) -> Array:
        blob = self._blob
        values = blob.diff if self._c3d_shape else blob.double_data or blob.data or self._read_raw_data()
        if len(values) != math.prod(self.shape):
            raise TranslationError(f"a blob of shape {self.shape} holds {len(values)} float values. Save it with Caffe")
        return np.array(values, "float32")

    def write(self, values: Array) -> None:
        """Replace the values, in the field that holds them now. Half precision becomes single."""
        blob = self._blob
        if blob.raw_data and not (blob.double_data or blob.data):
            kind = "DOUBLE" if schema.enum_name(blob, "raw_data_type") == "DOUBLE" else "FLOAT"
            blob.raw_data_type = kind
            blob.raw_data = np.asarray(values, _RAW_TYPES[kind]).tobytes()
            return
        field = "double_data" if blob.double_data else "data"
        if self._c3d_shape:
            field = "diff"
        packed = schema.new_message("PackedValues")
        setattr(packed, field, np.asarray(values, "<f8" if field == "double_data" else "<f4").tobytes())
        blob.ClearField(field)
        blob.MergeFromString(packed.SerializeToString())

    def _read_raw_data(self) -> Array:
        """Return the values as NVIDIA's fork and OpenCV store them."""
        data = self._blob.raw_data
        kind = schema.enum_name(self._blob, "raw_data_type") if self._blob.HasField("raw_data_type") else "no type"
        if not data:
            return np.empty(0)
        if kind not in _RAW_TYPES or len(data) % _RAW_TYPES[kind].itemsize:
            raise TranslationError(
                f"a blob's raw_data is {len(data)} bytes of {kind}, but must be whole values of one of "
                f"{list(_RAW_TYPES)}. Save it again"
            )
        return np.frombuffer(data, _RAW_TYPES[kind])


StoredBlob: TypeAlias = ProtoBlob | StoredArray
StoredWeights: TypeAlias = dict[str, Sequence[StoredBlob | None]]
"""Each layer's blobs, by its name. None is a shared blob, which HDF5 stores only with its first layer."""


def find_weights_beside(net: Path) -> Path | None:
    """Return the weights file that has the net's folder and stem."""
    candidates = [net.with_name(net.stem + suffix) for suffix in _SUFFIXES]
    return next(filter(os.path.isfile, candidates), None)


def list_weights_near(net: Path) -> list[str]:
    """Return the weight files in a net's folder, whatever their stems."""
    return sorted(path.name for suffix in _SUFFIXES for path in net.parent.glob(f"*{suffix}"))


@contextlib.contextmanager
def open_weights(path: Path) -> Iterator[StoredWeights]:
    """Yield a file's blobs. They are read on demand, so only within the `with` block."""
    with contextlib.ExitStack() as stack:
        with naming_other_kinds(path, *_EXPECTED_KINDS):
            stored = _read_weights(path, stack)
        if not stored:  # another protobuf message can pass for a net without blobs
            refuse_other_kinds(path, *_EXPECTED_KINDS)
        yield stored


def _read_weights(path: Path, stack: contextlib.ExitStack) -> StoredWeights:
    if first_bytes(path).startswith(hdf5.MAGIC):
        return _read_hdf5(stack.enter_context(hdf5.open_file(path)))
    paths.check_size(path, limits.CAFFEMODEL_BYTES)
    return _read_binary(path.read_bytes())


def proto_blobs_of(layer: Message) -> list[ProtoBlob]:
    _check_blob_count(len(layer.blobs))
    return list(map(ProtoBlob, layer.blobs))


def _check_blob_count(count: int) -> None:
    if count > limits.BLOBS:
        raise TranslationError(f"a layer has {count:,} blobs, but the limit is {limits.BLOBS}. Save it with Caffe")


def _read_binary(data: bytes) -> StoredWeights:
    return {name: proto_blobs_of(layer) for name, layer in list_layers(parse_binary(data)) if layer.blobs}


def parse_binary(data: bytes) -> Message:
    """Return a WeightFile, which keeps the fields that it does not know."""
    file = schema.new_message("WeightFile")
    try:
        file.ParseFromString(data)
    except DecodeError:
        file.Clear()
    count = len(file.layer) + len(file.layers)
    if not count:
        raise TranslationError("it is truncated, or is no .caffemodel. Copy or download the trained weights again")
    if count > _MAX_STORED_LAYERS:
        raise TranslationError(f"it has {count:,} layers, but the limit is {_MAX_STORED_LAYERS:,}. Split the net")
    return file


def decode_name(name: bytes) -> str:
    return name.decode(errors="replace")


def list_layers(file: Message) -> list[tuple[str, Message]]:
    """Return the layers of a WeightFile, of any generation, with their names."""
    legacy_layers = [old.layer if old.HasField("layer") else old for old in file.layers]  # V0 or V1
    return [(decode_name(layer.name), layer) for layer in [*file.layer, *legacy_layers]]


def _read_hdf5(root: hdf5.Group) -> StoredWeights:
    data = root.group("data")
    if data is None:
        raise TranslationError(
            "this HDF5 file has no group 'data', so it holds no Caffe weights. Give a .caffemodel.h5, "
            "or for a Keras file use keras2dml"
        )
    by_layer: dict[str, dict[int, StoredArray]] = {}
    for path, node in data.walk():
        layer, _, position = path.rpartition("/")
        if isinstance(node, StoredArray) and position.isdecimal() and len(position) < 10:
            _check_blob_count(int(position) + 1)
            by_layer.setdefault(layer, {})[int(position)] = node
    return {layer: [blobs.get(i) for i in range(max(blobs) + 1)] for layer, blobs in by_layer.items()}
