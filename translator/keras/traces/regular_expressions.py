"""Respells a regular expression of RE2, which TensorFlow uses, so that Python's `re` finds the same matches."""

import re
from dataclasses import dataclass
from typing import NoReturn

from translator.common.errors import TranslationError

_MAX_LENGTH = 100_000
_MAX_DEPTH = 50
_SPACES = r"\t\n\f\r "  # Python's \s also has \v
_NAMED_SETS = {
    "alnum": "0-9A-Za-z", "alpha": "A-Za-z", "ascii": r"\x00-\x7f", "blank": r"\t ", "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9", "graph": "!-~", "lower": "a-z", "print": " -~", "punct": r"!-/:-@\[-`{-~", "space": r"\s",
    "upper": "A-Z", "word": r"\w", "xdigit": "0-9A-Fa-f",
}  # fmt: skip
_ESCAPED_SETS = {"d": r"\d", "D": r"\D", "w": r"\w", "W": r"\W", "s": _SPACES, "S": r"\S\v"}
_CONTROLS = {"a": "\a", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_ANCHORS = {"^": "^", "$": r"\Z", r"\A": "^", r"\z": r"\Z", r"\b": r"\b"}
_REPETITION = r"(?:[*+?]|\{(0|[1-9]\d*)(?:,(?:0|[1-9]\d*)?)?\})\??"


@dataclass(frozen=True)
class _Part:
    text: str
    may_be_empty: bool = False
    has_choices: bool = False
    """It has alternatives or repetitions, among which Python backtracks."""
    is_explosive: bool = False
    """It repeats such choices, so a failure behind it can take exponential time."""


class _PatternParser:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._position = 0
        self.prefers_empty = False
        """Whether a match may be empty although a longer one starts at the same place."""

    def refuse(self, feature: str) -> NoReturn:
        raise TranslationError(f"the pattern {self._pattern!r:.120} has {feature}, which is not implemented")

    def _take(self, expression: str) -> re.Match[str] | None:
        match = re.compile(expression, re.DOTALL | re.ASCII).match(self._pattern, self._position)
        self._position = match.end() if match else self._position
        return match

    def parse(self) -> _Part:
        whole = self._alternatives(0)
        if self._position < len(self._pattern):
            self.refuse("an unmatched parenthesis")
        return whole

    def _alternatives(self, depth: int) -> _Part:
        branches = [self._sequence(depth)]
        while self._take(r"\|"):
            branches.append(self._sequence(depth))
        self.prefers_empty |= any(branch.may_be_empty for branch in branches[:-1])
        return _Part(
            "|".join(branch.text for branch in branches),
            any(branch.may_be_empty for branch in branches),
            len(branches) > 1 or branches[0].has_choices,
            any(branch.is_explosive for branch in branches),
        )

    def _sequence(self, depth: int) -> _Part:
        parts = []
        while not self._take(r"(?=[|)]|\Z)"):
            parts.append(self._repetition(self._atom(depth)))
        if any(part.is_explosive for part in parts[:-1]):
            self.refuse("a repetition of alternatives or of repetitions before its end")
        return _Part(
            "".join(part.text for part in parts),
            all(part.may_be_empty for part in parts),
            any(part.has_choices for part in parts),
            any(part.is_explosive for part in parts),
        )

    def _repetition(self, atom: _Part) -> _Part:
        if not (repetition := self._take(_REPETITION)):
            return atom
        text = repetition[0]
        least = int(repetition[1] or text[0] == "+")
        is_optional = text[0] == "?"
        if atom.may_be_empty and not is_optional:
            self.refuse("a repetition of what may be empty")
        if least > 1 and atom.is_explosive:
            self.refuse("a repetition of alternatives or of repetitions before its end")
        self.prefers_empty |= len(text) > 1 and text.endswith("?")
        is_explosive = atom.is_explosive or (atom.has_choices and not is_optional)
        return _Part(atom.text + text, atom.may_be_empty or not least, True, is_explosive)

    def _atom(self, depth: int) -> _Part:
        if anchor := self._take(r"[$^]|\\[Azb]"):
            return _Part(_ANCHORS[anchor[0]], may_be_empty=True)
        if opening := self._take(r"\((\?:|\?P?<\w+>|\?)?"):
            return self._group(opening[1], depth + 1)
        if self._take(r"\["):
            return _Part(self._set())
        if self._take(r"\."):
            return _Part(".")
        if escaped := self._take(r"\\([dDwWsS])"):
            members = _ESCAPED_SETS[escaped[1]]
            return _Part(members if len(members) == 2 else f"[{members}]")
        if self._take(f"(?={_REPETITION})"):
            self.refuse("a repetition of nothing")
        return _Part(_spell(self._character(), special=".^$*+?{}[]()|\\"))

    def _group(self, kind: str | None, depth: int) -> _Part:
        if kind == "?":
            self.refuse("flags, such as (?i)")
        if depth > _MAX_DEPTH:
            self.refuse(f"groups more than {_MAX_DEPTH} deep")
        inner = self._alternatives(depth)
        if not self._take(r"\)"):
            self.refuse("an unmatched parenthesis")
        text = f"(?:{inner.text})" if kind == "?:" else f"({inner.text})"
        return _Part(text, inner.may_be_empty, inner.has_choices, inner.is_explosive)

    def _set(self) -> str:
        negation = "^" if self._take(r"\^") else ""
        members = [self._member()]  # a bracket that comes first is a member
        while not self._take(r"\]"):
            members.append(self._member())
        return f"[{negation}{''.join(members)}]"

    def _member(self) -> str:
        if named := self._take(r"\[:(.*?):\]"):
            return _NAMED_SETS.get(named[1]) or self.refuse(named[0])
        if escaped := self._take(r"\\([dDwWsS])"):
            return _ESCAPED_SETS[escaped[1]]
        ends = [self._character()]
        if self._take(r"-(?!\])"):
            ends.append(self._character())
        return "-".join(_spell(end, special="[]\\^-&~|") for end in ends)

    def _character(self) -> str:
        if code := self._take(r"\\x(?:([0-9A-Fa-f]{2})|\{(10[0-9A-Fa-f]{4}|0*[0-9A-Fa-f]{1,5})\})"):
            return chr(int(code[1] or code[2], 16))
        if control := self._take(r"\\([afnrtv])"):
            return _CONTROLS[control[1]]
        if not (literal := self._take(r"\\([\x00-/:-@\[-`{-\x7f])|([^\\])")):
            escape = self._take(r"\\[pP]\{.{0,20}?\}|\\.?")
            self.refuse(escape[0] if escape else "an unmatched bracket")
        return literal[1] or literal[2]


def _spell(character: str, special: str) -> str:
    if character in special:
        return f"\\{character}"
    return character if character.isprintable() else character.encode("unicode_escape").decode()


def convert_replacement(pattern: str, rewrite: str) -> tuple[str, str]:
    """Return the arguments of `re.sub`, under the flag ASCII, that do what TensorFlow's regex_replace does."""
    parser = _PatternParser(pattern)
    if len(pattern) > _MAX_LENGTH or "\ufffd" in pattern + rewrite:
        parser.refuse(f"bytes that are not UTF-8, or more than {_MAX_LENGTH:,} characters")
    whole = parser.parse()
    # The two go on differently after an empty match. That is not seen where it is replaced by nothing, or at the ends.
    is_unseen = (not rewrite and not parser.prefers_empty) or whole.text in ("^", r"\Z")
    if whole.may_be_empty and not is_unseen:
        parser.refuse("matches that are empty")
    if re.search(r"\\(?!\d)", rewrite.replace("\\\\", "")):
        parser.refuse(f"the replacement {rewrite!r:.80}")
    replacement = re.sub(r"\\\\|\\(\d)", lambda escape: rf"\g<{escape[1]}>" if escape[1] else escape[0], rewrite)
    try:
        re.compile(whole.text, re.ASCII).sub(replacement, "")
    except (re.error, OverflowError) as error:
        parser.refuse(f"a fault ({error})")
    return whole.text, replacement
