"""Cleaning and splitting text, from StringSplit and StringConcat.

ONNX cannot replace text, and its StringNormalizer follows the locale. So a text is split at what is to be replaced, and
the pieces are joined again.
"""

import functools
import re
import string
from collections.abc import Iterable, Sequence

from nnlib.common import SKIPPED
from nnlib.graph import ops
from translator.onnx.ops.arithmetic import find_largest
from translator.onnx.ops.categories import find_indices
from translator.onnx.table import NoOnnxFormError, spells
from translator.onnx.wires import FLOAT, INTEGER, STRING, Wire, join, scan

_TEXT_OPSET = 20
_ESCAPED = r"\\(?:[^0-9A-Za-z]|[fnrtv]|x[0-7][0-9a-f])"
_LITERAL_CHARACTER = rf"[^][\\.^$*+?{{}}|()]|{_ESCAPED}"
_ASCII_CLASS = rf"\[(?!\^)(?:(?![]\\])[\x00-\x7f]|(?=\\[\x00-\x7f]){_ESCAPED}|\\[dsw])+\]|\\[dsw]"


def _concatenate(*parts: Wire) -> Wire:
    return functools.reduce(lambda first, second: first.op("StringConcat", second), parts)


def _split(texts: Wire, separator: str) -> tuple[Wire, Wire]:
    """Return the pieces of a vector of texts, padded with empty ones, and a column of their numbers."""
    pieces, counts = texts.owner.add("StringSplit", [texts], 2, delimiter=separator)
    # A runtime may give an empty text no piece, and so a batch of such texts no column.
    padded = join([Wire(texts.owner, pieces, STRING), texts.like("").expand([texts.size(0), 1])], 1)
    return padded, Wire(texts.owner, counts, INTEGER).op("Max", 1).unsqueeze(1)


def _replace(texts: Wire, old: str, new: str) -> Wire:
    pieces, counts = _split(texts, old)
    if new:
        pieces = _concatenate(pieces, (pieces.size(1).arange() < counts - 1).where(texts.like(new), ""))
    rows = texts.size(0).arange()

    def append(states: list[Wire], entries: list[Wire]) -> list[Wire]:
        # ONNX Runtime's StringConcat appends to what its result held, and a Scan reuses its states. Hence the copy.
        return [_concatenate(*states, *entries).take(rows)]

    (joined,) = scan(append, [texts.full_like("")], [pieces.transpose([1, 0])])
    return joined


def _replace_each(x: Wire, replacements: Iterable[tuple[str, str]]) -> Wire:
    texts = x.reshape([-1])
    for old, new in replacements:
        texts = _replace(texts, old, new)
    return texts.op("Reshape", x.op("Shape"))


@spells(ops.StandardizeText, opset=_TEXT_OPSET)
def _spell_standardize_text(op: ops.StandardizeText, x: Wire) -> Wire:
    if op.lower and op.unicode:
        raise NoOnnxFormError("for Unicode's lower case")
    lowered = [(letter, letter.lower()) for letter in string.ascii_uppercase] if op.lower else []
    deleted = [(mark, "") for mark in string.punctuation] if op.strip_punctuation else []
    return _replace_each(x, lowered + deleted)


def _list_matches(pattern: str, replacement: str) -> list[str]:
    """Return the strings that can be replaced one after the other in place of a pattern, if there are such."""
    if re.fullmatch(f"(?:{_LITERAL_CHARACTER})+", pattern):
        return ["".join(_unescape(each) for each in re.findall(_LITERAL_CHARACTER, pattern))]
    is_run_deleted = not replacement and re.fullmatch(rf"(?:{_ASCII_CLASS})\+", pattern)
    if not (is_run_deleted or re.fullmatch(_ASCII_CLASS, pattern)):
        return []
    members = _list_members(pattern)
    # One that the replacement holds goes first, or it would be replaced twice.
    repeated = [member for member in members if member in replacement]
    if len(repeated) > 1:
        return []
    return repeated + [member for member in members if member not in repeated]


def _list_members(pattern: str) -> list[str]:
    return [character for character in map(chr, range(128)) if re.fullmatch(pattern, character, re.ASCII)]


def _unescape(character: str) -> str:
    return (_list_members(character) or [character[-1]])[0]


@spells(ops.ReplaceText, opset=_TEXT_OPSET)
def _spell_replace_text(op: ops.ReplaceText, x: Wire) -> Wire:
    matches = _list_matches(op.pattern, op.replacement)
    if not matches or "\\" in op.replacement:
        raise NoOnnxFormError("for a regular expression other than plain text or a class of ASCII characters")
    return _replace_each(x, [(match, op.replacement) for match in matches])


@spells(ops.JoinText, opset=_TEXT_OPSET)
def _spell_join_text(op: ops.JoinText, *xs: Wire) -> Wire:
    joined = xs[0].like(op.around[0])
    for x, following in zip(xs, op.around[1:], strict=True):
        joined = _concatenate(joined, x, x.like(following))
    return joined


def _close_gaps(tokens: Wire, is_token: Wire) -> tuple[Wire, Wire]:
    """Move each row's tokens to its start. Return them, and a column of their numbers."""
    _, order = find_largest(is_token.cast(FLOAT), tokens.size(1), 1)
    return tokens.op("GatherElements", order, axis=1), is_token.cast(INTEGER).reduce("Sum", [1])


def _tokenize(op: ops.TokenIndices, texts: Wire) -> tuple[Wire, Wire]:
    if op.split == "character":
        raise NoOnnxFormError("that splits a text into characters")
    if op.split == "separator":
        return _split(texts, op.separator)
    # Runtimes differ in what StringSplit takes for white space.
    pieces, _ = _split(_replace_each(texts, [(space, " ") for space in "\t\n\v\f\r"]), " ")
    return _close_gaps(pieces, ~pieces.equals(""))


def _join_ngrams(tokens: Wire, counts: Wire, widths: Sequence[int]) -> tuple[Wire, Wire]:
    columns = tokens.size(1).arange()
    runs = [tokens]
    for offset in range(1, max(widths)):
        following = tokens.take((columns + offset).op("Min", tokens.size(1) - 1), axis=1)
        runs.append(_concatenate(runs[-1], tokens.like(" "), following))
    is_whole = [columns + width <= counts for width in widths]
    return _close_gaps(join([runs[width - 1] for width in widths], 1), join(is_whole, 1))


@spells(ops.TokenIndices, opset=_TEXT_OPSET)
def _spell_token_indices(op: ops.TokenIndices, x: Wire) -> Wire:
    tokens, counts = _tokenize(op, x.reshape([-1]))
    if tuple(op.ngrams) != (1,):
        tokens, counts = _join_ngrams(tokens, counts, op.ngrams)
    if op.length:
        width = x.integers([op.length])
    else:
        width = counts.reduce("Max", [0], keepdims=False).op("Max", int(op.ragged))
        width = width.provided(width > 0, "none of the texts holds a token")
    columns = width.arange()
    is_token = columns < counts
    indices = find_indices(tokens.take(columns.op("Min", tokens.size(1) - 1), axis=1), op.vocabulary, is_token)
    return is_token.where(indices, SKIPPED if op.ragged else 0).reshape([*map(x.size, range(x.rank)), width])
