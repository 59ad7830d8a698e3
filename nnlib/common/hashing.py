"""The hashes by which TensorFlow puts strings into buckets.

FarmHash is written out, for all keys at once, because no package of it has wheels for every platform and Python.
"""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nnlib.common.arrays import Array

_K0, _K1, _K2 = map(np.uint64, (0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F))
_MURMUR_FACTOR = np.uint64(0xC6A4A7935BD1E995)
_BLOCK = 64


def hash_keys(keys: Iterable[bytes | int], salt: Sequence[int] | None = None) -> Array:
    """Return FarmHash's Fingerprint64 of each key as uint64, or with a `salt` SipHash-2-4. Integers go as decimals."""
    encoded = [key if isinstance(key, bytes) else b"%d" % key for key in keys]
    if salt is None:
        return _fingerprint64(encoded)
    from siphash24 import siphash24  # late, since few models need it

    secret = struct.pack("<QQ", *(half % 2**64 for half in salt))
    return np.frombuffer(b"".join(siphash24(key, key=secret).digest() for key in encoded), "<u8")


def concatenate_fingerprints(first: Array, second: Array) -> Array:
    """TensorFlow's FingerprintCat64, which is a round of MurmurHash64A."""
    mixed = first ^ _MURMUR_FACTOR ^ (_shift_mix(second * _MURMUR_FACTOR) * _MURMUR_FACTOR)
    return _shift_mix(_shift_mix(mixed * _MURMUR_FACTOR) * _MURMUR_FACTOR)


@dataclass(frozen=True)
class _Keys:
    """Some keys within one buffer."""

    words: Array
    """The eight bytes from each of the buffer's positions on."""
    start: Array
    length: Array

    def word(self, offset: int | Array) -> Array:
        positions: Array = self.start + offset
        return self.words[positions]

    def last_word(self, before_end: int) -> Array:
        return self.word(self.length - before_end)

    @property
    def factor(self) -> Array:
        return _K2 + 2 * self.length


def _fingerprint64(keys: list[bytes]) -> Array:
    lengths = np.fromiter(map(len, keys), "uint64", len(keys))
    starts = np.cumsum(lengths) - lengths
    buffer = b"".join([*keys, bytes(8)])
    words: Array = np.ndarray(len(buffer) - 7, "<u8", buffer, strides=1)
    # Keys of one class take the same steps. Above a block, each number of blocks is a class.
    further_blocks = (lengths.astype("int64") - 1).clip(0) // _BLOCK
    classes = np.searchsorted([1, 4, 8, 17, 33], lengths, side="right") + further_blocks
    by_class = (_hash_empty, _hash_1_to_3, _hash_4_to_7, _hash_8_to_16, _hash_17_to_32, _hash_33_to_64, _hash_blocks)
    hashes = np.empty(len(keys), "uint64")
    for number in np.unique(classes).tolist():
        chosen = classes == number
        hashes[chosen] = by_class[min(number, len(by_class) - 1)](_Keys(words, starts[chosen], lengths[chosen]))
    return hashes


def _shift_mix(x: Array) -> Array:
    return x ^ (x >> 47)


def _rotate(x: Array, bits: int) -> Array:
    return (x >> bits) | (x << (64 - bits))


def _mix_two(u: Array, v: Array, factor: Array) -> Array:
    return _shift_mix((v ^ _shift_mix((u ^ v) * factor)) * factor) * factor


def _hash_empty(keys: _Keys) -> Array:
    return np.full_like(keys.length, _K2)


def _hash_1_to_3(keys: _Keys) -> Array:
    first, middle, last = (keys.word(offset) & 0xFF for offset in (0, keys.length // 2, keys.length - 1))
    return _shift_mix(((first + (middle << 8)) * _K2) ^ ((keys.length + (last << 2)) * _K0)) * _K2


def _hash_4_to_7(keys: _Keys) -> Array:
    first = keys.word(0) & 0xFFFFFFFF
    return _mix_two(keys.length + (first << 3), keys.last_word(4) & 0xFFFFFFFF, keys.factor)


def _hash_8_to_16(keys: _Keys) -> Array:
    a = keys.word(0) + _K2
    b = keys.last_word(8)
    return _mix_two(_rotate(b, 37) * keys.factor + a, (_rotate(a, 25) + b) * keys.factor, keys.factor)


def _mix_four(a: Array, b: Array, c: Array, d: Array, offset: Array | np.uint64, factor: Array) -> tuple[Array, Array]:
    """Return a partial sum, which longer keys go on with, and the hash."""
    partial = _rotate(a + b, 43) + _rotate(c, 30) + d
    return partial, _mix_two(partial, a + _rotate(b + offset, 18) + c, factor)


def _mix_ends(keys: _Keys, first: Array) -> tuple[Array, Array]:
    return _mix_four(first, keys.word(8), keys.last_word(8) * keys.factor, keys.last_word(16) * _K2, _K2, keys.factor)


def _hash_17_to_32(keys: _Keys) -> Array:
    return _mix_ends(keys, keys.word(0) * _K1)[1]


def _hash_33_to_64(keys: _Keys) -> Array:
    first = keys.word(0) * _K2
    partial, ends = _mix_ends(keys, first)
    c = (partial + keys.last_word(32)) * keys.factor
    d = (ends + keys.last_word(24)) * keys.factor
    return _mix_four(keys.word(16) * keys.factor, keys.word(24), c, d, first, keys.factor)[1]


def _hash_blocks(keys: _Keys) -> Array:
    """For keys with the same number of blocks. The last block ends with the key, and so overlaps the one before."""
    seed = np.full_like(keys.length, 81)
    x = seed * _K2 + keys.word(0)
    y = seed * _K1 + 113
    z = _shift_mix(y * _K2 + 113) * _K2
    v0 = v1 = w0 = w1 = np.zeros_like(seed)

    def absorb(offset: int | Array, factor: Array | np.uint64, weight: int) -> None:
        nonlocal x, y, z, v0, v1, w0, w1
        block = [keys.word(offset + position) for position in range(0, _BLOCK, 8)]
        x = (_rotate(x + y + v0 + block[1], 37) * factor) ^ (w1 * weight)
        y = _rotate(y + v1 + block[6], 42) * factor + v0 * weight + block[5]
        z = _rotate(z + w0, 33) * factor
        v0, v1 = _mix_weakly(block[:4], v1 * factor, x + w0)
        w0, w1 = _mix_weakly(block[4:], z + w1, y + block[2])
        x, z = z, x

    for block_number in range((int(keys.length[0]) - 1) // _BLOCK):
        absorb(block_number * _BLOCK, _K1, 1)
    factor = _K1 + ((z & 0xFF) << 1)
    w0 = w0 + (keys.length - 1) % _BLOCK
    v0 = v0 + w0
    w0 = w0 + v0
    absorb(keys.length - _BLOCK, factor, 9)
    return _mix_two(_mix_two(v0, w0, factor) + _shift_mix(y) * _K0 + z, _mix_two(v1, w1, factor) + x, factor)


def _mix_weakly(words: list[Array], a: Array, b: Array) -> tuple[Array, Array]:
    first = a + words[0]
    total = first + words[1] + words[2]
    return total + words[3], _rotate(b + first + words[3], 21) + _rotate(total, 44) + first
