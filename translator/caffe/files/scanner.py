"""Scanning a prototxt before the slow protobuf parser sees it: checking limits, and splitting it into blocks."""

import codecs
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnlib.storage import file_kinds
from translator.caffe.files import paths
from translator.common import limits
from translator.common.errors import TranslationError, first_bytes, refuse_other_kinds

# Each pattern is possessive, and a string may lack its end, so that no text takes more than linear time.
STRING = r""""(?:[^"\\\n]++|\\.?)*+"?|'(?:[^'\\\n]++|\\.?)*+'?"""
_OPENS = r"\s*+[:=]?\s*+[{<]"
_BLOCK_MARKS = re.compile(rf"{STRING}|\b(\w++){_OPENS}|[{{<]|[}}>](?:\s*+[,;])?")
_LAYERS = re.compile(rf"layer(s?){_OPENS}")
_INPUTS = re.compile(r"input\s*+[:=]\s*+(\[[^]]*+)?")
_TOO_MANY_AXES = re.compile(rf"shape{_OPENS}(?:[^{{}}<>\d]*+\d\w*+){{{limits.AXES + 1}}}")
_FOREIGN_CHARACTER = re.compile(r"[^\s!-~]")


@dataclass(frozen=True)
class SourceText:
    """All or part of a file, without its comments."""

    content: str
    line: int = 1
    """The line of the file on which it starts."""
    field: str | None = None
    """The block's field name, such as "layer", if the text is one block."""

    def split_blocks(self) -> Iterator["SourceText"]:
        """Yield each top-level block, and the text before, between and after them."""
        line = self.line
        start = depth = 0
        field = None
        for token in _BLOCK_MARKS.finditer(self.content):
            if token[0][0] in "\"'":
                continue
            if token[0][-1] in "{<":
                depth += 1
                end = token.start() if depth == 1 else None
            else:
                depth -= 1
                end = token.end() if depth == 0 else None
            if end is not None:
                yield SourceText(self.content[start:end], line, field)
                line += self.content.count("\n", start, end)
                start = end
                field = token[1]
        yield SourceText(self.content[start:], line)

    def block_body(self) -> "SourceText":
        """Return the text between a block's braces."""
        start = min(self.content.index(mark) for mark in "{<" if mark in self.content) + 1
        end = max(map(self.content.rfind, "}>"))
        return SourceText(self.content[start:end], self.line + self.content.count("\n", 0, start))


def read_text(path: Path) -> SourceText:
    """Read a prototxt, and refuse one that is no plain text or exceeds a limit."""
    refuse_other_kinds(path, "prototxt", file_kinds.PROTOTXT)
    _check_kind(first_bytes(path).removeprefix(codecs.BOM_UTF8))
    paths.check_size(path, limits.PROTOTXT_BYTES)
    content = path.read_text(encoding="utf-8-sig", errors="replace")
    syntax = re.sub(f"{STRING}|#.*+", "", content)
    _check_characters(syntax)
    _check_nesting(syntax)
    _check_counts(syntax)
    return SourceText(re.sub(rf"({STRING})|#.*+|[^\S\n]{{2,}}+|=", _normalize_token, content))


def _normalize_token(token: re.Match[str]) -> str:
    """Keep a string, replace `=` by `:`, and shorten a comment or a run of blanks to one blank.

    The parser needs a hundred bytes for each blank in a row, and for each escape in a string.
    """
    string = token[1]
    if not string:
        return ":" if token[0] == "=" else " "  # SystemML's guide writes `size_h = 2`
    if len(string) > limits.PROTOTXT_STRING + 2:
        raise _error_at(token.string, token.start(), f"a string is longer than the limit, {limits.PROTOTXT_STRING:,}")
    return string


def _error_at(content: str, position: int, cause: str, way_out: str = "Correct the text") -> TranslationError:
    line = content.count("\n", 0, position) + 1
    return TranslationError(f"line {line}: {cause}. {way_out}")


def _check_kind(start: bytes) -> None:
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise TranslationError("the text is UTF-16. Save it as UTF-8")
    if start.startswith(b"{\\rtf"):
        raise TranslationError("this is rich text (RTF). Save it as plain text")
    if start.lstrip().startswith(b"{"):
        raise TranslationError("this is no prototxt. For a Keras model use keras2dml; Caffe weights go to --weights")
    if re.search(rb"[\x00-\x08\x0e-\x19]", start):
        raise TranslationError("this is a binary file. Give the net's .prototxt, and a .caffemodel as --weights")


def _check_characters(syntax: str) -> None:
    match = _FOREIGN_CHARACTER.search(syntax)
    if not match:
        return
    if match[0] == "\N{REPLACEMENT CHARACTER}":
        raise _error_at(syntax, match.start(), "the text is not UTF-8", "Save it as UTF-8")
    character = f"U+{ord(match[0]):04X} ({unicodedata.name(match[0], 'unnamed').lower()})"
    way_out = "Web pages and word processors bring such characters in: delete it, or type the plain one"
    raise _error_at(syntax, match.start(), f"{character} stands outside any string or comment", way_out)


def _check_nesting(syntax: str) -> None:
    codes = np.frombuffer(syntax.encode("ascii", "replace"), "uint8")
    steps = np.zeros(128, "int8")
    steps[list(b"{<")] = 1
    steps[list(b"}>")] = -1
    too_deep = np.cumsum(steps[codes], dtype="int32") > limits.NESTING
    if too_deep.any():
        raise _error_at(syntax, int(too_deep.argmax()), f"blocks nest deeper than the limit, {limits.NESTING} levels")


def _check_counts(syntax: str) -> None:
    inputs = _INPUTS.findall(syntax)
    layers = max(Counter(_LAYERS.findall(syntax)).values(), default=0)  # V0 has a `layer` in each `layers`
    count = layers + len(inputs) + "".join(inputs).count(",")  # each top-level input becomes a layer
    if count > limits.LAYERS:
        raise TranslationError(f"it has {count:,} layers, but the limit is {limits.LAYERS:,}. Split the net")
    if shape := _TOO_MANY_AXES.search(syntax):
        raise _error_at(syntax, shape.start(), f"a shape has more axes than the limit, {limits.AXES}")
