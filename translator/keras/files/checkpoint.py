"""Reads a TensorFlow checkpoint: PREFIX.index, which lists the arrays, and the shards PREFIX.data-*, which hold them.

Since TensorFlow 2, one of the arrays is the graph of the Python objects that own the others.
"""

import functools
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from nnlib.common import Array
from translator.common import limits
from translator.common.errors import TranslationError, about
from translator.common.protos import Message, message_class
from translator.common.stored_arrays import StoredArray
from translator.keras.files.folders import file_inside
from translator.keras.files.sorted_table import Cursor, damage_error, masked_crc32c, read_table
from translator.keras.files.tensor_types import type_name

_HEADER = b""
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_VARIABLE = "VARIABLE_VALUE"
_NUMERIC_TYPES = {
    "bool", "bfloat16", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32",
    "uint64",
}  # fmt: skip


@dataclass(frozen=True)
class CheckpointObject:
    """A Python object that TensorFlow tracked, such as a layer, a list or a variable."""

    children: dict[str, int]
    """The numbers of the objects that are its attributes or items, in the file's order."""
    array: StoredArray | None
    """Its value, if it is a variable."""
    table: tuple[StoredArray, StoredArray] | None = None
    """Its keys and values, if it is a lookup table that can change."""
    slot_variables: tuple[tuple[int, str, int], ...] = ()
    """If it is a legacy optimizer, for each slot its weight's number, its name and its own number."""


class Checkpoint:
    """The index of a checkpoint. No file stays open, and an array's checksum is checked when it is read.

    Its files must lie inside `folder`, which by default is the one of `prefix`. Where the two are the same, the files'
    names are only their suffixes.
    """

    def __init__(self, prefix: Path, folder: Path | None = None) -> None:
        self._folder = folder or prefix.parent
        relative_prefix = "" if prefix == self._folder else prefix.relative_to(self._folder)
        self._index_name = f"{relative_prefix}.index"
        index = file_inside(self._folder, self._index_name)
        with about(self._index_name):
            _check_metadata_size("it", index.stat().st_size)
            self._table = read_table(index.read_bytes())
            shard_count = self._read_shard_count()
        shard_names = (f"{relative_prefix}.data-{number:05}-of-{shard_count:05}" for number in range(shard_count))
        self._shards = [file_inside(self._folder, name, may_be_empty=True) for name in shard_names]
        self.files = [index, *self._shards]
        self.size = sum(path.stat().st_size for path in self.files)
        """In bytes, on disk."""
        self.objects = self._read_objects()
        """Numbered as in the file, with the root first. A checkpoint that goes by variable names has none."""

    def array(self, key: str) -> StoredArray | None:
        """Return the array that the index lists under this key."""
        if not key or key.encode() not in self._table:
            return None
        name = key.removesuffix(f"/.ATTRIBUTES/{_VARIABLE}")
        with about(self._index_name):
            entry = _parse("BundleEntry", self._table[key.encode()])
            shape = tuple(dim.size for dim in entry.shape.dim)
            is_placed = 0 <= entry.shard_id < len(self._shards) and entry.offset >= 0 and entry.size >= 0
            if not is_placed or len(shape) > limits.AXES or not all(0 <= size < 2**40 for size in shape):
                raise damage_error(f"{name!r:.200} has an impossible shape or place")
        load = functools.partial(self._read_array, name, shape, entry)
        return StoredArray(name, shape, type_name(entry.dtype), math.prod(shape), load)

    def _read_shard_count(self) -> int:
        header = _parse("BundleHeader", self._table.get(_HEADER, b""))
        if header.num_shards < 1:
            raise damage_error("its header lists no shards")
        if header.endianness:
            raise TranslationError("it is from a big-endian machine, which is not implemented. Save the model as .h5")
        return header.num_shards

    def _read_objects(self) -> list[CheckpointObject]:
        stored = self.array(_OBJECT_GRAPH)
        if stored is None:
            return []
        if (stored.dtype, stored.shape) != ("string", ()):
            raise damage_error("its graph of objects is no string")
        nodes = _parse("TrackableObjectGraph", stored.read_exact().item()).nodes
        if len(nodes) > limits.SAVED_OBJECTS:
            raise TranslationError(
                f"it has {len(nodes):,} objects, and the limit is {limits.SAVED_OBJECTS:,}. Save the model as .h5"
            )
        return [self._read_object(node, len(nodes)) for node in nodes]

    def _read_object(self, node: Message, object_count: int) -> CheckpointObject:
        children = {child.local_name: child.node_id for child in node.children}
        slots = tuple(
            (slot.original_variable_node_id, slot.slot_name, slot.slot_variable_node_id) for slot in node.slot_variables
        )
        numbers = [*children.values(), *(number for weight, _, slot in slots for number in (weight, slot))]
        if not all(0 <= number < object_count for number in numbers):
            raise damage_error("an object refers to one that does not exist")
        for attribute in node.attributes:
            if attribute.name == _VARIABLE:
                if not (array := self.array(attribute.checkpoint_key)):
                    raise damage_error(f"the index lacks the variable {attribute.checkpoint_key!r:.200}")
                return CheckpointObject(children, array)
            if attribute.name in ("table", "table-keys"):
                stem = attribute.checkpoint_key.removesuffix("-keys")
                keys, values = self.array(f"{stem}-keys"), self.array(f"{stem}-values")
                return CheckpointObject(children, None, (keys, values) if keys and values else None)
        return CheckpointObject(children, None, slot_variables=slots)

    def _read_array(self, name: str, shape: tuple[int, ...], entry: Message) -> Array:
        dtype = type_name(entry.dtype)
        if entry.slices:
            raise TranslationError(
                f"{name!r:.200} is a partitioned variable, which is not implemented. Load the model, and save it "
                "without a partitioner or sharding policy"
            )
        if dtype != "string" and dtype not in _NUMERIC_TYPES:
            raise TranslationError(f"{name!r:.200} holds {dtype}, which is not implemented. Save it as float32")
        shard = self._shards[entry.shard_id]
        with about(shard.relative_to(self._folder)):
            if entry.offset + entry.size > shard.stat().st_size:
                raise damage_error(f"it ends before {name!r:.200} does")
            if dtype == "string":
                _check_metadata_size(f"{name!r:.200}", entry.size)
            data = np.fromfile(shard, "uint8", count=entry.size, offset=entry.offset)
            summed: bytes | Array
            if dtype == "string":
                values, summed = _decode_strings(data.tobytes(), math.prod(shape))
            else:
                values, summed = _decode_numbers(data, dtype), data
            if masked_crc32c(summed) != entry.crc32c:
                raise TranslationError(
                    f"the checksum of {name!r:.200} is wrong, so the file is damaged, or belongs to another index. "
                    "Copy or download it again"
                )
            try:
                return values.reshape(shape)
            except ValueError:
                raise damage_error(f"{name!r:.200} has {values.size:,} values for the shape {shape}") from None


def _check_metadata_size(what: str, size: int) -> None:
    if size > limits.TEXT_BYTES:
        raise TranslationError(
            f"{what} has {size:,} bytes, and the limit is {limits.TEXT_BYTES:,}. Save the model as .h5"
        )


def _parse(message_name: str, data: bytes) -> Message:
    try:
        return message_class("tensorflow", message_name).FromString(data)
    except DecodeError as error:
        raise damage_error(f"a {message_name} cannot be parsed") from error


def _decode_numbers(data: Array, dtype: str) -> Array:
    stored_type = np.dtype("uint16" if dtype == "bfloat16" else dtype)
    if data.size % stored_type.itemsize:
        raise damage_error(f"{data.size:,} bytes are no whole number of {dtype} values")
    values = data.view(stored_type)
    if dtype == "bfloat16":  # the upper half of a float32
        return np.left_shift(values, 16, dtype="uint32").view("float32")
    return values


def _decode_strings(data: bytes, count: int) -> tuple[Array, bytes]:
    """Return the strings of a tensor, and the bytes that its checksum covers.

    It is stored as the lengths, a checksum of those, and the strings. The lengths are varints, but summed as uint32.
    """
    cursor = Cursor(data)
    lengths = [cursor.varint() for _ in range(count)]
    after_lengths = cursor.position
    cursor.take(4)
    strings = np.array([cursor.take(length) for length in lengths], object)
    return strings, np.array(lengths, "<u4").tobytes() + data[after_lengths:]
