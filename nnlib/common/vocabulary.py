"""A table from tokens to indices, with buckets for the tokens that it lacks."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.hashing import hash_keys

SKIPPED = -1
"""The index of a mask token or of padding, where it is not to be counted."""
_ABSENT = -(2**63)


def as_keys(values: Iterable[Any]) -> list[Any]:
    """Return text as UTF-8, in which TensorFlow compares, splits and hashes it. Integers stay as they are."""
    try:
        return [value.encode() if isinstance(value, str) else value for value in values]
    except UnicodeEncodeError as error:
        excerpt = error.object[max(0, error.start - 20) : error.end + 20]
        raise ValueError(f"the text {excerpt!r} has no UTF-8 form. Decode it with its file's own encoding") from None


@dataclass(frozen=True, eq=False, kw_only=True)
class Vocabulary:
    """Its tokens are all strings or all integers."""

    name: str
    first_index: int = 0
    """That of the first token. The others follow in order."""
    oov_index: int = SKIPPED
    """That of the first bucket for tokens that are out of the vocabulary."""
    oov_buckets: int = 1
    """With none, such a token is an error. Among several, a string goes by its hash and an integer by its remainder."""
    hashes_integers: bool = False
    salt: Sequence[int] | None = None
    oov_token: str | int | None = None
    """What an inverse lookup gives for an index that has no token."""
    mask_token: str | int | None = None
    mask_index: int = 0
    tokens: Sequence[Any] = field(repr=False)

    def __post_init__(self) -> None:
        kinds = set(map(type, self.tokens))
        if not (kinds <= {str} or kinds <= {int}):
            raise ValueError(f"the vocabulary {self.name!r} must hold only strings or only integers")
        if len(set(as_keys(self.tokens))) < len(self.tokens):
            repeated = [token for token, count in Counter(self.tokens).items() if count > 1]
            raise ValueError(f"the vocabulary {self.name!r} has duplicates: {repeated[:5]!r:.200}")

    @functools.cached_property
    def _table(self) -> dict[Any, int]:
        table = dict(zip(as_keys(self.tokens), itertools.count(self.first_index)))
        if self.mask_token is not None:
            table[as_keys([self.mask_token])[0]] = self.mask_index
        return table

    def find_indices(self, keys: Iterable[Any]) -> Array:
        """Return the index of each of `as_keys(tokens)`."""
        if self.oov_buckets == 1:
            return np.fromiter(map(self._table.get, keys, itertools.repeat(self.oov_index)), "int64")
        keys = list(keys)
        indices = np.fromiter(map(self._table.get, keys, itertools.repeat(_ABSENT)), "int64")
        if absent := np.flatnonzero(indices == _ABSENT).tolist():
            indices[absent] = self.oov_index + self._choose_buckets([keys[position] for position in absent])
        return indices

    def _choose_buckets(self, keys: list[Any]) -> Array:
        is_text = isinstance(keys[0], bytes)
        if not self.oov_buckets:
            token = keys[0].decode() if is_text else keys[0]
            raise ValueError(f"{token!r:.80} is not in the vocabulary {self.name!r}, which has no index for others")
        numbers = hash_keys(keys, self.salt) if is_text or self.hashes_integers else np.array(keys, "int64")
        return (numbers % self.oov_buckets).astype("int64")

    def find_tokens(self, indices: Iterable[int]) -> list[Any]:
        return list(map(self._inverse_table.get, indices, itertools.repeat(self.oov_token)))

    @functools.cached_property
    def _inverse_table(self) -> dict[int, Any]:
        mask = {} if self.mask_token is None else {self.mask_index: self.mask_token}
        return dict(enumerate(self.tokens, self.first_index)) | mask
