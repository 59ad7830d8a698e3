"""Reads the sorted table, in LevelDB's format, that is the index of a TensorFlow checkpoint.

The footer locates an index block, whose values locate the data blocks. A block is a run of entries, each of which
shares a prefix with the key before it, and is followed by its kind of compression and its checksum.
"""

from collections.abc import Iterator

import google_crc32c

from nnlib.common import Array
from translator.common import limits
from translator.common.errors import TranslationError

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_TRAILER_BYTES = 5


def damage_error(problem: str) -> TranslationError:
    return TranslationError(f"it is truncated or damaged: {problem}. Copy or download it again")


def masked_crc32c(data: bytes | Array) -> int:
    """Return a checksum as LevelDB and TensorFlow store it: rotated and offset."""
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


class Cursor:
    """Reads varints and runs of bytes, and never past the end."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.position = 0

    @property
    def at_end(self) -> bool:
        return self.position == len(self._data)

    def take(self, count: int) -> bytes:
        start = self.position
        if start + count > len(self._data):
            raise damage_error("an entry runs past its end")
        self.position += count
        return self._data[start : self.position]

    def varint(self) -> int:
        value = 0
        for shift in range(0, 64, 7):
            (byte,) = self.take(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise damage_error("a number has more than 64 bits")


def read_table(data: bytes) -> dict[bytes, bytes]:
    if len(data) < _FOOTER_BYTES or not data.endswith(_MAGIC):
        raise damage_error("it does not end as the index of a checkpoint does")
    footer = Cursor(data[-_FOOTER_BYTES:])
    _read_handle(footer)  # of the metaindex block, which TensorFlow leaves empty
    table: dict[bytes, bytes] = {}
    key_bytes = 0
    previous_end = 0
    for _, handle in _read_block(data, *_read_handle(footer)):
        offset, size = _read_handle(Cursor(handle))
        if offset < previous_end:
            raise damage_error("its blocks overlap")
        previous_end = offset + size
        for key, value in _read_block(data, offset, size):
            if key in table:
                raise damage_error(f"it lists {key!r:.80} twice")
            table[key] = value
            key_bytes += len(key)
            if len(table) > limits.STORED_ARRAYS or key_bytes > limits.TEXT_BYTES:
                raise TranslationError(
                    f"it lists more than {limits.STORED_ARRAYS:,} arrays, or {limits.TEXT_BYTES:,} bytes of names, "
                    "which are the limits. Save the model without its optimizer"
                )
    return table


def _read_handle(cursor: Cursor) -> tuple[int, int]:
    """Return the offset and size of a block."""
    return cursor.varint(), cursor.varint()


def _read_block(data: bytes, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    end = offset + size
    if size < 4 or end + _TRAILER_BYTES > len(data):
        raise damage_error("a block lies outside the file")
    if masked_crc32c(data[offset : end + 1]) != int.from_bytes(data[end + 1 : end + _TRAILER_BYTES], "little"):
        raise damage_error(f"the checksum of the block at byte {offset:,} is wrong")
    if data[end]:
        raise TranslationError("it is compressed, as only TensorFlow 1.1 wrote it. Save the model as .h5")
    restart_count = int.from_bytes(data[end - 4 : end], "little")
    entries_end = end - 4 * (restart_count + 1)
    if entries_end < offset:
        raise damage_error("a block is shorter than its list of restart points")
    cursor = Cursor(data[offset:entries_end])
    key = b""
    while not cursor.at_end:
        shared = cursor.varint()
        unshared = cursor.varint()
        value_size = cursor.varint()
        if shared > len(key) or shared + unshared > limits.ARRAY_NAME_BYTES:
            raise damage_error("a name has an impossible length")
        key = key[:shared] + cursor.take(unshared)
        yield key, cursor.take(value_size)
