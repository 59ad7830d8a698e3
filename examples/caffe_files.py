"""Writing a .caffemodel without Caffe."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from google.protobuf.wrappers_pb2 import BytesValue

from nnlib.common.arrays import Array
from translator.caffe.files import schema

_DATA_TAG = bytes([5 << 3 | 2])


def _data_field(array: Array) -> bytes:
    """Packed floats are encoded as bytes are, but for the tag. Handing them over one by one takes seconds."""
    return _DATA_TAG + BytesValue(value=array.astype("<f4").tobytes()).SerializeToString()[1:]


def write_caffemodel(path: Path, blobs: Mapping[str, Sequence[Array]]) -> None:
    net = schema.new_message("NetParameter")
    for name, arrays in blobs.items():
        layer = net.layer.add(name=name)
        for array in arrays:
            blob = layer.blobs.add()
            blob.MergeFromString(_data_field(array))
            blob.shape.dim[:] = array.shape
    path.write_bytes(net.SerializeToString())
