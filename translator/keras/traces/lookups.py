"""Lowers the ops that stand for a trace's lookups, tokens and crossings."""

from typing import Any

import numpy as np

from nnlib.common import SKIPPED, DType, Vocabulary, show_shape
from nnlib.graph import Tensor, ops
from translator.common.errors import TranslationError
from translator.keras.bare.arguments import as_tensor
from translator.keras.bare.casting import cast
from translator.keras.lowering.table import Call
from translator.keras.lowering.vocabularies import NEVER_COUNTED, make_vocabulary
from translator.keras.traces.lookup_patterns import CROSS, LOOKUP, TOKEN_COUNTS, TOKEN_INDICES, TracedLookup
from translator.keras.traces.table import trace_op


def _read_entries(lookup: TracedLookup) -> dict[Any, Any]:
    entries = lookup.read_table(lookup.table)
    if not entries:
        raise TranslationError("its vocabulary is missing: the table is empty. Call `adapt`, and save the model again")
    if lookup.oov_buckets != 1 and lookup.default in entries.values():
        raise TranslationError("a table that holds its own default value is not implemented")
    if lookup.mask:
        mask_key, mask_value = lookup.mask
        entries[mask_key] = mask_value
    return {key: SKIPPED if value == NEVER_COUNTED else value for key, value in entries.items()}


def _vocabulary_fields(indices: dict[Any, Any]) -> dict[str, Any] | None:
    """Return the fields of a Vocabulary with these tokens and indices, if all but the lowest follow each other."""
    if not all(type(index) is int for index in indices.values()):
        return None
    tokens = sorted(indices, key=indices.__getitem__)
    fields = {}
    if len(tokens) > 1 and indices[tokens[0]] + 1 != indices[tokens[1]]:
        fields = {"mask_token": tokens[0], "mask_index": indices[tokens.pop(0)]}
    first = indices[tokens[0]]
    if any(indices[token] != index for index, token in enumerate(tokens, first)):
        return None
    return fields | {"first_index": first, "tokens": tokens}


def _vocabulary_of(call: Call, lookup: TracedLookup) -> Vocabulary | None:
    """Return the vocabulary that gives the table's values, if those are indices."""
    if lookup not in call.builder.vocabularies and (fields := _vocabulary_fields(_read_entries(lookup))):
        call.builder.vocabularies[lookup] = make_vocabulary(
            call,
            oov_index=lookup.default if lookup.oov_index is None else lookup.oov_index,
            oov_buckets=lookup.oov_buckets,
            hashes_integers=lookup.hashes_integers,
            salt=lookup.salt,
            **fields,
        )
    return call.builder.vocabularies.get(lookup)


@trace_op(LOOKUP)
def look_up(call: Call, x: Any, lookup: TracedLookup) -> Tensor:
    keys = as_tensor(call, x)
    if vocabulary := _vocabulary_of(call, lookup):
        return call.apply(ops.Lookup(vocabulary), keys)
    entries = _read_entries(lookup)
    inverse = {value: key for key, value in entries.items()}
    is_plain = lookup.oov_buckets == 1 and lookup.oov_index is None
    is_invertible = is_plain and len(inverse) == len(entries) and not isinstance(lookup.default, float)
    if is_invertible and (fields := _vocabulary_fields(inverse)):
        return call.apply(ops.InverseLookup(make_vocabulary(call, oov_token=lookup.default, **fields)), keys)
    if not is_plain or isinstance(lookup.default, str):
        raise TranslationError("a table whose values are no indices is only implemented for numbers, with one default")
    positions = call.apply(ops.Lookup(make_vocabulary(call, first_index=1, oov_index=0, tokens=list(entries))), keys)
    return call.apply(ops.Gather(), call.tensor(np.array([lookup.default, *entries.values()])), positions)


@trace_op(TOKEN_INDICES)
def token_indices(call: Call, x: Any, lookup: TracedLookup, options: dict[str, Any]) -> Tensor:
    if not (vocabulary := _vocabulary_of(call, lookup)):
        raise TranslationError("it is only implemented for a table whose values count its tokens")
    return call.apply(ops.TokenIndices(vocabulary, **options), as_tensor(call, x))


@trace_op(TOKEN_COUNTS)
def token_counts(
    call: Call, x: Any, lookup: TracedLookup, options: dict[str, Any], depth: int, binary: bool, dtype: str
) -> Any:
    indices = token_indices(call, x, lookup, options | {"ragged": True})
    return cast(call, call.apply(ops.CountIndices(depth, binary), indices), dtype)


@trace_op(CROSS)
def cross(call: Call, *xs: Any, bins: int) -> Tensor:
    tensors = [as_tensor(call, x) for x in xs]
    for x in tensors:
        if x.shape[1:] != (1,) or x.dtype not in (DType.STRING, DType.INTEGER):
            raise TranslationError(f"it crosses one string or integer a sample, but gets {show_shape(x.shape)}")
    return call.apply(ops.HashCross(bins), *tensors)
