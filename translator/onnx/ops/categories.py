"""Ops that turn strings and numbers into categories, and count those."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnlib.common import Vocabulary
from nnlib.graph import ops
from nnlib.layers.categories import CROSS_SEED
from translator.onnx.ops.shaping import as_indices
from translator.onnx.table import NoOnnxFormError, spells
from translator.onnx.wires import FLOAT, INTEGER, STRING, UNSIGNED, Wire

_ABSENT = -(2**63)
_MURMUR_FACTOR = 0xC6A4A7935BD1E995
_NO_HASH = "for FarmHash and SipHash, which read the bytes of a text"


def _encode(x: Wire, table: Mapping[Any, Any], default: str | int) -> Wire:
    dtype = STRING if isinstance(default, str) else INTEGER
    if not table:
        return x.owner.constant(default, dtype).op("Expand", x.op("Shape"))
    key_type = "string" if x.dtype == STRING else "int64"
    value_type = "string" if dtype == STRING else "int64"
    attributes = {
        f"keys_{key_type}s": list(table),
        f"values_{value_type}s": list(table.values()),
        f"default_{value_type}": default,
    }
    return Wire(x.owner, x.op("LabelEncoder", domain="ai.onnx.ml", **attributes).name, dtype)


def find_indices(tokens: Wire, vocabulary: Vocabulary, is_token: Wire | None = None) -> Wire:
    """Return each token's index. Where `is_token` is false, that may be any number."""
    table = {token: index for index, token in enumerate(vocabulary.tokens, vocabulary.first_index)}
    if vocabulary.mask_token is not None:
        table[vocabulary.mask_token] = vocabulary.mask_index
    if vocabulary.oov_buckets == 1:
        return _encode(tokens, table, vocabulary.oov_index)
    indices = _encode(tokens, table, _ABSENT)
    is_known = ~indices.equals(_ABSENT)
    if not vocabulary.oov_buckets:
        return indices.provided(is_known | ~is_token if is_token else is_known, "a token is not in the vocabulary")
    if tokens.dtype == STRING or vocabulary.hashes_integers:
        raise NoOnnxFormError(f"with several indices for unknown tokens, {_NO_HASH}")
    return is_known.where(indices, tokens.op("Mod", vocabulary.oov_buckets) + vocabulary.oov_index)


def _as_keys(x: Wire) -> Wire:
    if x.dtype != FLOAT:
        return x
    return x.cast(INTEGER).provided(x.equals(x.op("Floor")), "a key is not whole")


@spells(ops.Lookup)
def _spell_lookup(op: ops.Lookup, x: Wire) -> Wire:
    return find_indices(_as_keys(x), op.vocabulary)


@spells(ops.InverseLookup)
def _spell_inverse_lookup(op: ops.InverseLookup, x: Wire) -> Wire:
    vocabulary = op.vocabulary
    table = dict(enumerate(vocabulary.tokens, vocabulary.first_index))
    if vocabulary.mask_token is not None:
        table[vocabulary.mask_index] = vocabulary.mask_token
    if vocabulary.oov_token is None:
        raise NoOnnxFormError("without a token for unknown indices")
    return _encode(_as_keys(x), table, vocabulary.oov_token)


@spells(ops.HashBuckets)
def _spell_hash_buckets(op: ops.HashBuckets, x: Wire) -> Wire:
    raise NoOnnxFormError(_NO_HASH)


@spells(ops.HashCross, opset=18)
def _spell_hash_cross(op: ops.HashCross, *xs: Wire) -> Wire:
    """TensorFlow's FingerprintCat64, which takes integers as they are."""

    def shift_mix(x: Wire) -> Wire:
        return x ^ x.op("BitShift", 47, direction="RIGHT")

    if any(x.dtype == STRING for x in xs):
        raise NoOnnxFormError(_NO_HASH)
    hashes = xs[0].owner.constant(CROSS_SEED, UNSIGNED)
    for x in xs:
        mixed = hashes ^ _MURMUR_FACTOR ^ (shift_mix(x.cast(UNSIGNED) * _MURMUR_FACTOR) * _MURMUR_FACTOR)
        hashes = shift_mix(shift_mix(mixed * _MURMUR_FACTOR) * _MURMUR_FACTOR)
    return hashes.op("Mod", op.bins).cast(INTEGER)


@spells(ops.Bucketize)
def _spell_bucketize(op: ops.Bucketize, x: Wire) -> Wire:
    """It counts the boundaries above a value, so that NaN is in the last bucket."""
    above = (x.cast(FLOAT).unsqueeze(-1) < np.array(op.boundaries)).cast(INTEGER)
    return len(op.boundaries) - above.reduce("Sum", [-1], keepdims=False)


@spells(ops.CountIndices)
def _spell_count_indices(op: ops.CountIndices, x: Wire) -> Wire:
    is_counted = (x >= 0) & (x < op.depth)
    indices = as_indices(x, "a category") if op.strict else is_counted.where(x, 0).cast(INTEGER)
    zeros = x.owner.constant(0, FLOAT).expand([x.size(0), op.depth])
    counts = zeros.op("ScatterElements", indices, is_counted.cast(FLOAT), axis=1, reduction="add")
    return counts.op("Min", 1) if op.binary else counts
