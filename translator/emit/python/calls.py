"""Spelling a node as a call of nnlib, and a statement as lines."""

import dataclasses
import functools
import inspect
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import nnlib
from nnlib.common import fill_lines, show_shape
from nnlib.graph import Op, Tensor
from translator.common.quoting import comment, python_string

_WIDTH = 116  # inside a function, in a file of 120 columns
_INDENT = "    "
_PER_AXIS = {"window", "stride", "padding", "output_padding", "dilation", "factor", "cropping", "offset"}


@dataclass
class PythonStatement:
    """`targets = head(arguments)`, or without arguments `targets = head`."""

    targets: list[str]
    head: str
    arguments: list[str] = field(default_factory=list)
    comment: str = ""
    last_uses: list[str] = field(default_factory=list)
    """The variables whose memory the later lines can have."""
    then: Sequence[str] = ()
    """Further lines."""

    def lines(self) -> list[str]:
        return [*self._assignment(), *(f"del {line.strip(' ,')}" for line in filled(self.last_uses)), *self.then]

    def _assignment(self) -> list[str]:
        start = f"{', '.join(self.targets)} = {self.head}"
        whole = f"{start}({', '.join(self.arguments)})" if self.arguments else start
        remark = f"  {comment(self.comment)}" if self.comment else ""
        if len(whole + remark) <= _WIDTH:
            return [whole + remark]
        if len(start + remark) < _WIDTH and self.arguments:
            return [f"{start}({remark}", *filled(self.arguments), ")"]
        opening = [start] if len(start) < _WIDTH else ["(", *filled(self.targets), f") = {self.head}"]
        opening[-1] += "(" * bool(self.arguments)
        above = textwrap.wrap(remark.lstrip(), _WIDTH, subsequent_indent="# ")
        return above + opening + ([*filled(self.arguments), ")"] if self.arguments else [])


@dataclass
class PythonFunction:
    parameters: list[str]
    statements: list[PythonStatement]
    ending: list[str]

    def heading(self, name: str, *options: str) -> str:
        return "\n".join(listing(f"def {name}(", [*self.parameters, *options], "):"))

    @property
    def lines(self) -> list[str]:
        return [line for statement in self.statements for line in statement.lines()] + self.ending


def shapes_of(tensors: Iterable[Tensor]) -> str:
    shapes = [show_shape(tensor.shape) for tensor in tensors]
    return f"{shapes[0]} each" if len(shapes) > 1 and len(set(shapes)) == 1 else ", ".join(shapes)


def stored(param: Tensor) -> str:
    return f"p[{python_string(param.name)}]"


def listing(opening: str, items: Sequence[str], closing: str) -> list[str]:
    """Return `items` between two brackets, on one line if they fit."""
    whole = f"{opening}{', '.join(items)}{closing}"
    return [whole] if len(whole) <= _WIDTH else [opening, *filled(items), closing]


def filled(items: Sequence[str]) -> list[str]:
    return fill_lines((f"{item}," for item in items), _WIDTH, _INDENT, _INDENT)


@functools.cache
def _parameters(function: str) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(getattr(nnlib, function)).parameters


def call(function: str, op: Op, operands: Sequence[tuple[str, str | None]], **given: str) -> tuple[str, list[str]]:
    """Return the head and arguments of a call. Operands are (name, expression); `given` overrides attributes."""
    arguments, skipped = [], False
    for name, expression in operands:
        if expression is None:
            skipped = True
        else:
            arguments.append(f"{name}={expression}" if skipped else expression)
    attributes = {entry.name: getattr(op, entry.name) for entry in dataclasses.fields(op)}
    for name, parameter in _parameters(function).items():
        if name in given:
            arguments.append(f"{name}={given[name]}")
        elif parameter.kind is parameter.KEYWORD_ONLY and attributes.get(name) is not None:
            value = _shortest(attributes[name]) if name in _PER_AXIS else attributes[name]
            if value != parameter.default:
                arguments.append(f"{name}={_literal(value)}")
    return f"nn.{function}", arguments


def _shortest(value: object) -> object:
    """Write ((1, 1), (1, 1)) and (1, 1) as 1."""
    if not isinstance(value, tuple):
        return value
    entries = tuple(entry[0] if isinstance(entry, tuple) and entry[0] == entry[1] else entry for entry in value)
    if any(isinstance(entry, tuple) for entry in entries):
        return value
    return entries[0] if len(set(entries)) == 1 else entries


def _literal(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, float) and 1e-9 < abs(value) < 1 and len(repr(value)) > 12 and value == 1 / round(1 / value):
        return f"{'-' * (value < 0)}1 / {abs(round(1 / value))}"
    return python_string(value) if isinstance(value, str) else repr(value)
