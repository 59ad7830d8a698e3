"""Layers that turn strings and numbers into categories, and count those. They run on the host."""

from collections.abc import Sequence

import numpy as np

from nnlib.common.arrays import Array, on_host, to_indices
from nnlib.common.dtypes import is_text
from nnlib.common.hashing import concatenate_fingerprints, hash_keys
from nnlib.common.host import to_device
from nnlib.common.vocabulary import Vocabulary, as_keys

__all__ = ["bucketize", "count_indices", "hash_buckets", "hash_cross", "inverse_lookup", "lookup"]

CROSS_SEED = 0xDECAFCAFFE


def _keys_of(x: Array) -> list[bytes | int]:
    return as_keys(x.flat) if is_text(x) else on_host(x).ravel().tolist()


def lookup(x: Array, *, vocabulary: Vocabulary) -> Array:
    """Return the index of each string or integer."""
    return to_device(vocabulary.find_indices(_keys_of(x)).reshape(x.shape))


def inverse_lookup(x: Array, *, vocabulary: Vocabulary) -> Array:
    """Return the string or integer that has each index."""
    tokens = vocabulary.find_tokens(on_host(x).ravel().tolist())
    if isinstance(vocabulary.oov_token, str):
        return np.array(tokens, object).reshape(x.shape)
    return to_device(np.array(tokens, "int64").reshape(x.shape))


def hash_buckets(x: Array, *, bins: int, salt: Sequence[int] | None = None, mask: str | int | None = None) -> Array:
    """Hash each string or integer to one of `bins`: by FarmHash, or with a `salt` of two numbers by SipHash.

    The value `mask` has bin 0 to itself.
    """
    hashes = hash_keys(_keys_of(x), salt).reshape(x.shape)
    if mask is None or bins == 1:
        return to_device((hashes % bins).astype("int64"))
    return to_device(np.where(on_host(x) == mask, 0, hashes % (bins - 1) + 1).astype("int64"))


def hash_cross(*xs: Array, bins: int) -> Array:
    """Hash each combination of strings and integers, from arrays of one shape, to one of `bins`."""
    hashes = np.full(xs[0].shape, CROSS_SEED, "uint64")
    for x in xs:
        feature = hash_keys(_keys_of(x)).reshape(x.shape) if is_text(x) else on_host(x).astype("uint64")
        hashes = concatenate_fingerprints(hashes, feature)
    return to_device((hashes % bins).astype("int64"))


def bucketize(x: Array, *, boundaries: Sequence[float]) -> Array:
    """Count the rising `boundaries` that are not above each value, in float32. NaN is in the last bucket."""
    buckets = np.searchsorted(np.array(boundaries, "float32"), on_host(x).astype("float32"), side="right")
    return to_device(buckets.astype("int64"))


def count_indices(x: Array, *, depth: int, binary: bool = False, strict: bool = False) -> Array:
    """Count in each row of a matrix the indices from 0 to depth - 1, or if `binary` mark them with a 1.

    Any other index is skipped, or if `strict` raises ValueError.
    """
    indices = to_indices("a category", on_host(x), depth) if strict else on_host(x)
    is_counted = (indices >= 0) & (indices < depth)
    cells = (indices + depth * np.arange(len(indices))[:, None])[is_counted]
    counts = np.zeros(len(indices) * depth, "float32")
    if binary:
        counts[cells] = 1
    else:
        np.add.at(counts, cells, np.float32(1))
    return to_device(counts.reshape(-1, depth))
