"""Formatting Python: literals, and statements and functions as lines."""

import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from nnlib.common import Vocabulary, fill_lines, show_shape
from nnlib.graph import Tensor
from translator.common.quoting import comment, python_string

_WIDTH = 116  # inside a function, in a file of 120 columns
_INDENT = "    "
_NUMBERS = re.compile(r"\w+=[-+\w.,/ ()\[\]]+")


@dataclass
class PythonStatement:
    """`targets = callee(arguments)`. Without arguments, `callee` is any expression, and is not called."""

    targets: list[str]
    callee: str
    arguments: list[str] = field(default_factory=list)
    comment: str = ""
    following_lines: Sequence[str] = ()
    leading_lines: Sequence[str] = ()

    def lines(self) -> list[str]:
        return [*self.leading_lines, *self._format_assignment(), *self.following_lines]

    def _format_assignment(self) -> list[str]:
        start = f"{', '.join(self.targets)} = {self.callee}" if self.targets else self.callee
        one_line = f"{start}({', '.join(self.arguments)})" if self.arguments else start
        remark = f"  {comment(self.comment)}" if self.comment else ""
        if len(one_line + remark) <= _WIDTH:
            return [one_line + remark]
        if len(start + remark) < _WIDTH and self.arguments:
            return [f"{start}({remark}", *wrap_items(self.arguments), ")"]
        lines = textwrap.wrap(remark.lstrip(), _WIDTH, subsequent_indent="# ")
        if len(start) < _WIDTH or not self.targets:
            lines.append(start)
        elif len(self.targets) > 1:
            lines += ["(", *wrap_items(self.targets), f") = {self.callee}"]
        elif self.arguments:  # a comma behind one target would unpack the result
            lines += ["(", _INDENT + self.targets[0], f") = {self.callee}"]
        else:
            lines += [f"{self.targets[0]} = (", _INDENT + self.callee, ")"]
        if self.arguments:
            lines[-1] += "("
            lines += [*wrap_items(self.arguments), ")"]
        return lines


@dataclass
class PythonFunction:
    name: str
    parameters: list[str]
    docstring: str
    """Escaped already. Its paragraphs are wrapped."""
    statements: list[PythonStatement]
    ending: list[str]

    @property
    def text(self) -> str:
        signature = format_bracketed(f"def {self.name}(", self.parameters, "):")
        body = [*self._format_docstring(), *(line for each in self.statements for line in each.lines()), *self.ending]
        return "\n".join([*signature, *(line and _INDENT + line for line in body)])

    def _format_docstring(self) -> list[str]:
        if "\n" not in self.docstring and len(self.docstring) <= _WIDTH - 6:
            return [f'"""{self.docstring}"""']
        paragraphs = f'"""{self.docstring}'.split("\n")
        wrapped = (textwrap.wrap(text, _WIDTH, break_long_words=False) or [""] for text in paragraphs)
        return [*(line for lines in wrapped for line in lines), '"""']


def format_shapes(tensors: Iterable[Tensor]) -> str:
    shapes = [show_shape(tensor.shape) for tensor in tensors]
    return f"{shapes[0]} each" if len(shapes) > 1 and len(set(shapes)) == 1 else ", ".join(shapes)


def format_return(values: Sequence[str]) -> list[str]:
    if len(values) < 2:
        return [f"return {value}" for value in values]
    one_line = f"return {', '.join(values)}"
    return [one_line] if len(one_line) <= _WIDTH else format_bracketed("return (", values, ")")


def format_bracketed(opening: str, items: Sequence[str], closing: str) -> list[str]:
    """Return `items` between two brackets, on one line if they fit."""
    whole = f"{opening}{', '.join(items)}{closing}"
    return [whole] if len(whole) <= _WIDTH else [opening, *wrap_items(items), closing]


def wrap_items(items: Sequence[str]) -> list[str]:
    """Return `items` as indented lines, with a comma after each. A long list of numbers is broken inside."""
    is_long = (len(item) > _WIDTH - 5 and _NUMBERS.fullmatch(item) for item in items)
    pieces = (item.split(", ") if breaks else [item] for item, breaks in zip(items, is_long, strict=True))
    return fill_lines((f"{piece}," for each in pieces for piece in each), _WIDTH, _INDENT, _INDENT)


def format_literal(value: object) -> str:
    if isinstance(value, Vocabulary):
        return f"VOCABULARIES[{python_string(value.name)}]"
    if isinstance(value, tuple | list):
        items = ", ".join(map(format_literal, value))
        return f"({items},)" if len(value) == 1 else f"({items})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, float) and _is_long_reciprocal(value):
        sign = "-" if value < 0 else ""
        return f"{sign}1 / {abs(round(1 / value))}"
    return python_string(value) if isinstance(value, str) else repr(value)


def _is_long_reciprocal(value: float) -> bool:
    """Whether it is exactly one over an integer, and has many digits, as 1 / 255 does."""
    return 1e-9 < abs(value) < 1 and len(repr(value)) > 12 and value == 1 / round(1 / value)
