"""Layers that turn text into indices. Text is a NumPy array of Python strings, and these run on the host."""

import itertools
import re
import string
from collections.abc import Sequence

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.errors import check_choice
from nnlib.common.host import to_device
from nnlib.common.vocabulary import SKIPPED, Vocabulary, as_keys

__all__ = ["join_text", "replace_text", "standardize_text", "token_indices"]

SPLITS = ("whitespace", "character", "separator")
_LOWER_CASE = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())


def standardize_text(x: Array, *, lower: bool = False, strip_punctuation: bool = False, unicode: bool = False) -> Array:
    """Put A to Z in lower case, or with `unicode` all letters, and delete ASCII's punctuation."""
    if lower and unicode:
        # TensorFlow hands ICU a C string, which ends at a NUL.
        x = np.array([text.partition("\0")[0].lower() for text in x.flat], object).reshape(x.shape)
    table = _LOWER_CASE if lower else None
    deleted = string.punctuation.encode() if strip_punctuation else b""
    return np.array([text.translate(table, deleted).decode() for text in as_keys(x.flat)], object).reshape(x.shape)


def replace_text(x: Array, *, pattern: str, replacement: str = "") -> Array:
    """Replace every match of a regular expression, in the syntax of `re` with its flag ASCII."""
    expression = re.compile(pattern, re.ASCII)
    return np.array([expression.sub(replacement, text) for text in x.flat], object).reshape(x.shape)


def join_text(*xs: Array, around: Sequence[str]) -> Array:
    """Join the strings at each place of the arrays, with those of `around` before, between and after them."""
    joined = np.array(around[0], object)
    for x, following in zip(xs, around[1:], strict=True):
        joined = joined + x + np.array(following, object)
    return joined


def token_indices(
    x: Array,
    *,
    vocabulary: Vocabulary,
    split: str = "whitespace",
    separator: str = ",",
    ngrams: Sequence[int] = (1,),
    length: int | None = None,
    ragged: bool = False,
) -> Array:
    """Split each text, and return its tokens' indices on a new last axis.

    `split` is "whitespace" for runs of ASCII's, "character", or "separator", which keeps empty tokens.
    Each width in `ngrams` gives in turn all runs of so many tokens, joined by spaces. Rows are cut or padded to
    `length`, which by default is that of the longest. The padding is 0, or if `ragged` -1, which is never counted.
    """
    check_choice("split", split, SPLITS)
    delimiter = separator.encode() if split == "separator" else None
    has_ngrams = tuple(ngrams) != (1,)
    lengths = []

    def tokenize(text: bytes) -> list[bytes]:
        tokens = as_keys(text.decode()) if split == "character" else text.split(delimiter)
        tokens = (_join_ngrams(tokens, ngrams) if has_ngrams else tokens)[:length]
        lengths.append(len(tokens))
        return tokens

    # A text at a time, so that its tokens are looked up and freed while they are in the cache.
    token_ids = vocabulary.find_indices(itertools.chain.from_iterable(map(tokenize, as_keys(x.flat))))
    counts = np.array(lengths)
    width = length or max(int(counts.max()), int(ragged))
    if not width:
        raise ValueError("none of the texts holds a token, so the model has no step to work on")
    indices = np.full((x.size, width), SKIPPED if ragged else 0, "int64")
    indices[np.arange(width) < counts[:, None]] = token_ids
    return to_device(indices.reshape(*x.shape, width))


def _join_ngrams(tokens: list[bytes], widths: Sequence[int]) -> list[bytes]:
    ngrams: list[bytes] = []
    for width in widths:
        if width == 1:
            ngrams += tokens
        elif width <= len(tokens):
            ngrams += map(b" ".join, zip(*[tokens[start:] for start in range(width)], strict=False))
    return ngrams
