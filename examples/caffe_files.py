"""Writing a .caffemodel without Caffe."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from nnlib.arrays import Array
from translator.caffe import schema


def write_caffemodel(path: Path, blobs: Mapping[str, Sequence[Array]]) -> None:
    net = schema.new("NetParameter")
    for name, arrays in blobs.items():
        layer = net.layer.add(name=name)
        for array in arrays:
            layer.blobs.add(data=array.ravel().tolist()).shape.dim[:] = array.shape
    path.write_bytes(net.SerializeToString())
