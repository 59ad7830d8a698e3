"""Formatting Python: a node as a call of nnlib, and statements and functions as lines."""

import dataclasses
import functools
import inspect
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import nnlib
from nnlib.common import Vocabulary, fill_lines, show_shape
from nnlib.graph import Op, Tensor
from translator.common.quoting import comment, python_string

_WIDTH = 116  # inside a function, in a file of 120 columns
_INDENT = "    "
_PER_AXIS = {"window", "stride", "padding", "output_padding", "dilation", "factor", "cropping", "offset"}


@dataclass
class PythonStatement:
    """`targets = callee(arguments)`. Without arguments, `callee` is any expression, and is not called."""

    targets: list[str]
    callee: str
    arguments: list[str] = field(default_factory=list)
    comment: str = ""
    last_uses: list[str] = field(default_factory=list)
    """The variables to delete afterwards, which frees their memory."""
    following_lines: Sequence[str] = ()
    leading_lines: Sequence[str] = ()

    def lines(self) -> list[str]:
        deletions = [f"del {line.strip(' ,')}" for line in wrap_items(self.last_uses)]
        return [*self.leading_lines, *self._format_assignment(), *deletions, *self.following_lines]

    def _format_assignment(self) -> list[str]:
        start = f"{', '.join(self.targets)} = {self.callee}"
        one_line = f"{start}({', '.join(self.arguments)})" if self.arguments else start
        remark = f"  {comment(self.comment)}" if self.comment else ""
        if len(one_line + remark) <= _WIDTH:
            return [one_line + remark]
        if len(start + remark) < _WIDTH and self.arguments:
            return [f"{start}({remark}", *wrap_items(self.arguments), ")"]
        lines = textwrap.wrap(remark.lstrip(), _WIDTH, subsequent_indent="# ")
        lines += [start] if len(start) < _WIDTH else ["(", *wrap_items(self.targets), f") = {self.callee}"]
        if self.arguments:
            lines[-1] += "("
            lines += [*wrap_items(self.arguments), ")"]
        return lines


@dataclass
class PythonFunction:
    parameters: list[str]
    statements: list[PythonStatement]
    ending: list[str]

    def signature(self, name: str, *options: str) -> str:
        return "\n".join(format_bracketed(f"def {name}(", [*self.parameters, *options], "):"))

    @property
    def lines(self) -> list[str]:
        return [line for statement in self.statements for line in statement.lines()] + self.ending


def format_shapes(tensors: Iterable[Tensor]) -> str:
    shapes = [show_shape(tensor.shape) for tensor in tensors]
    return f"{shapes[0]} each" if len(shapes) > 1 and len(set(shapes)) == 1 else ", ".join(shapes)


def format_param(param: Tensor) -> str:
    return f"p[{python_string(param.name)}]"


def format_bracketed(opening: str, items: Sequence[str], closing: str) -> list[str]:
    """Return `items` between two brackets, on one line if they fit."""
    whole = f"{opening}{', '.join(items)}{closing}"
    return [whole] if len(whole) <= _WIDTH else [opening, *wrap_items(items), closing]


def wrap_items(items: Sequence[str]) -> list[str]:
    """Return `items` as indented lines, with a comma after each."""
    return fill_lines((f"{item}," for item in items), _WIDTH, _INDENT, _INDENT)


@functools.cache
def _parameters_of(function: str) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(getattr(nnlib, function)).parameters


def format_call(
    function: str, op: Op, operands: Sequence[tuple[str, str | None]], **given: str
) -> tuple[str, list[str]]:
    """Return the callee and arguments of a call. Operands are (name, expression); `given` overrides attributes."""
    arguments = []
    skipped = False  # operands after an absent one need their keywords
    for name, expression in operands:
        if expression is None:
            skipped = True
        else:
            arguments.append(f"{name}={expression}" if skipped else expression)
    attributes = {entry.name: getattr(op, entry.name) for entry in dataclasses.fields(op)}
    for name, parameter in _parameters_of(function).items():
        if name in given:
            arguments.append(f"{name}={given[name]}")
        elif parameter.kind is parameter.KEYWORD_ONLY and attributes.get(name) is not None:
            value = _collapse_per_axis(attributes[name]) if name in _PER_AXIS else attributes[name]
            if value != parameter.default:
                argument = f"{name}={_format_literal(value)}"
                # A long list of numbers goes in item by item, so that a line can break inside it.
                arguments += argument.split(", ") if name == "boundaries" else [argument]
    return f"nn.{function}", arguments


def _collapse_per_axis(value: object) -> object:
    """Write ((1, 1), (1, 1)) and (1, 1) as 1."""
    if not isinstance(value, tuple):
        return value
    entries = tuple(entry[0] if isinstance(entry, tuple) and entry[0] == entry[1] else entry for entry in value)
    if any(isinstance(entry, tuple) for entry in entries):
        return value
    return entries[0] if len(set(entries)) == 1 else entries


def _format_literal(value: object) -> str:
    if isinstance(value, Vocabulary):
        return f"VOCABULARIES[{python_string(value.name)}]"
    if isinstance(value, tuple):
        items = ", ".join(map(_format_literal, value))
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
