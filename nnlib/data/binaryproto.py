"""Caffe's binary messages for data: reading its mean image, a .binaryproto, and declaring a database's record."""

import functools
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from nnlib.common.arrays import Array

MAX_BYTES = 64 * 2**20
"""Room for three channels of 2048 x 2048."""

_LEGACY_AXES = ("num", "channels", "height", "width")
_DATUM_AXES = _LEGACY_AXES[1:]
# Four sizes take fewer bytes, and a longer list could take eight times its bytes in memory.
_MAX_SHAPE_BYTES = 64


def read(path: str | os.PathLike[str]) -> Array:
    """Return the image as float32 (channels, height, width), or raise ValueError with the file's name and the cause."""
    try:
        return _decode_image(_read_bytes(Path(path)))
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    except DecodeError as error:
        raise ValueError(f"{path} is truncated, or is no .binaryproto") from error
    except ValueError as error:
        raise ValueError(f"{path} is no mean image: {error}") from error


def _read_bytes(path: Path) -> bytes:
    size = path.stat().st_size
    if not path.is_file():  # a pipe or a device might never end
        raise ValueError("it is not a regular file")
    if not size:
        raise ValueError("it is empty")
    if size > MAX_BYTES:
        raise ValueError(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")
    return path.read_bytes()


def _decode_image(contents: bytes) -> Array:
    blob = _parse_message("Blob", contents)
    if any(map(blob.HasField, _LEGACY_AXES)):
        shape = (blob.num or 1, blob.channels, blob.height, blob.width)
    elif len(blob.shape) <= _MAX_SHAPE_BYTES:
        shape = tuple(_parse_message("Shape", blob.shape).dim)
    else:
        raise ValueError("it has too many axes")
    if len(shape) < 3 or shape[:-3] not in ((), (1,)) or min(shape) < 1:
        raise ValueError(f"its shape is {shape}, not (channels, height, width)")
    values = blob.double_data or blob.data
    if len(values) != math.prod(shape):
        raise ValueError(f"its shape is {shape}, but it holds {len(values)} values")
    with np.errstate(over="ignore"):
        image = np.array(values, "float32").reshape(shape[-3:])
    if not np.isfinite(image).all():
        raise ValueError("not all its values are finite")
    return image


def _parse_message(name: str, contents: bytes) -> Any:
    return message_class(name).FromString(contents)


@functools.cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_build_descriptor_pool().FindMessageTypeByName(name))


@functools.cache
def _build_descriptor_pool() -> descriptor_pool.DescriptorPool:
    """Declare Caffe's BlobProto, BlobShape, Datum and SSD's LabelMap, in a pool apart from an installed Caffe's."""
    field = descriptor_pb2.FieldDescriptorProto
    one = field.LABEL_OPTIONAL
    many = field.LABEL_REPEATED
    file = descriptor_pb2.FileDescriptorProto(name="blob.proto")
    file.message_type.add(name="Shape", field=[field(name="dim", number=1, type=field.TYPE_INT64, label=many)])
    file.message_type.add(
        name="Blob",
        field=[
            *(field(name=axis, number=n, type=field.TYPE_INT32, label=one) for n, axis in enumerate(_LEGACY_AXES, 1)),
            field(name="data", number=5, type=field.TYPE_FLOAT, label=many),
            field(name="shape", number=7, type=field.TYPE_BYTES, label=one),
            field(name="double_data", number=8, type=field.TYPE_DOUBLE, label=many),
        ],
    )
    file.message_type.add(
        name="Datum",
        field=[
            *(field(name=axis, number=n, type=field.TYPE_INT32, label=one) for n, axis in enumerate(_DATUM_AXES, 1)),
            field(name="data", number=4, type=field.TYPE_BYTES, label=one),
            field(name="label", number=5, type=field.TYPE_INT32, label=one),
            field(name="float_data", number=6, type=field.TYPE_FLOAT, label=many),
            field(name="encoded", number=7, type=field.TYPE_BOOL, label=one),
        ],
    )
    file.message_type.add(
        name="Label",
        field=[
            field(name="name", number=1, type=field.TYPE_STRING, label=one),
            field(name="label", number=2, type=field.TYPE_INT32, label=one),
            field(name="display_name", number=3, type=field.TYPE_STRING, label=one),
        ],
    )
    file.message_type.add(name="LabelMap", field=[field(name="item", number=1, type_name="Label", label=many)])
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
