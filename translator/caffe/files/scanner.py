"""A prototxt as text: what is checked before the slow parser sees it, and how it is cut into top-level blocks."""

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
class Text:
    """All or part of a file, without its comments."""

    content: str
    line: int = 1
    """Where in the file it starts."""
    field: str | None = None
    """Its name, if it is one block."""

    def pieces(self) -> Iterator["Text"]:
        """Cut it before and after each top-level block."""
        line, start, depth, field = self.line, 0, 0, None
        for token in _BLOCK_MARKS.finditer(self.content):
            if token[0][0] in "\"'":
                continue
            opens = token[0][-1] in "{<"
            depth += 1 if opens else -1
            if depth == opens:
                end = token.start() if opens else token.end()
                yield Text(self.content[start:end], line, field)
                line, start, field = line + self.content.count("\n", start, end), end, token[1]
        yield Text(self.content[start:], line)

    def inside(self) -> "Text":
        """Return what stands between a block's braces."""
        start = min(position for mark in "{<" if (position := self.content.find(mark)) >= 0) + 1
        end = max(map(self.content.rfind, "}>"))
        return Text(self.content[start:end], self.line + self.content.count("\n", 0, start))


def read(path: Path) -> Text:
    refuse_other_kinds(path, "prototxt", file_kinds.PROTOTXT)
    _check_kind(first_bytes(path).removeprefix(codecs.BOM_UTF8))
    paths.check_size(path, limits.PROTOTXT_BYTES)
    content = path.read_text(encoding="utf-8-sig", errors="replace")
    syntax = re.sub(f"{STRING}|#.*+", "", content)
    _check_characters(syntax)
    _check_nesting(syntax)
    _check_counts(syntax)
    return Text(re.sub(rf"({STRING})|#.*+|[^\S\n]{{2,}}+|=", _for_the_parser, content))


def _for_the_parser(token: re.Match[str]) -> str:
    """The parser needs a hundred bytes for each blank in a row, and for each escape in a string."""
    if len(token[1] or "") > limits.PROTOTXT_STRING + 2:
        raise _refusal(token.string, token.start(), f"a string is longer than the limit, {limits.PROTOTXT_STRING:,}")
    return token[1] or (":" if token[0] == "=" else " ")  # SystemML's guide writes `size_h = 2`


def _refusal(content: str, position: int, cause: str, way_out: str = "Correct the text") -> TranslationError:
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
    if not (found := _FOREIGN_CHARACTER.search(syntax)):
        return
    if found[0] == "\N{REPLACEMENT CHARACTER}":
        raise _refusal(syntax, found.start(), "the text is not UTF-8", "Save it as UTF-8")
    character = f"U+{ord(found[0]):04X} ({unicodedata.name(found[0], 'unnamed').lower()})"
    way_out = "Web pages and word processors bring such characters in: delete it, or type the plain one"
    raise _refusal(syntax, found.start(), f"{character} stands outside any string or comment", way_out)


def _check_nesting(syntax: str) -> None:
    codes = np.frombuffer(syntax.encode("ascii", "replace"), "uint8")
    steps = np.zeros(128, "int8")
    steps[list(b"{<")], steps[list(b"}>")] = 1, -1
    too_deep = np.cumsum(steps[codes], dtype="int32") > limits.NESTING
    if too_deep.any():
        raise _refusal(syntax, int(too_deep.argmax()), f"blocks nest deeper than the limit, {limits.NESTING} levels")


def _check_counts(syntax: str) -> None:
    inputs = _INPUTS.findall(syntax)
    layers = max(Counter(_LAYERS.findall(syntax)).values(), default=0)  # V0 has a `layer` in each `layers`
    if (count := layers + len(inputs) + "".join(inputs).count(",")) > limits.LAYERS:
        raise TranslationError(f"it has {count:,} layers, but the limit is {limits.LAYERS:,}. Split the net")
    if shape := _TOO_MANY_AXES.search(syntax):
        raise _refusal(syntax, shape.start(), f"a shape has more axes than the limit, {limits.AXES}")
