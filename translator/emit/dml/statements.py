"""Formatting calls, statements and whole scripts as lines of DML."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from nnlib.common import fill_lines
from nnlib.dml import DmlFunction, call_pieces, dml_lines, scalar
from nnlib.graph import Tensor
from translator.common.quoting import comment
from translator.emit.dml.lowering import Counted, Expression

MATRIX = "Matrix[Double]"
LIST = "List[Unknown]"

_FILE_WIDTH = 120
_WIDTH = 118  # inside a function
# SystemDS's Python API finds a file's functions by counting braces and looking for */, even in a comment.
_STRUCTURE = str.maketrans({"{": r"\x7b", "}": r"\x7d", "*": r"\x2a"})
# A line may break at a space after a comma or an operator, or before `return`, but not in a string.
_BREAK = re.compile(r'"[^"]*"|((?<=[,+|&]) (?!\])| (?=return ))')


@dataclass
class DmlStatement:
    """`target = pieces`; a line may break between two pieces."""

    target: str
    pieces: Sequence[str]
    comment: str = ""

    def lines(self) -> list[str]:
        lines = dml_lines([f"{self.target} =", *self.pieces], _WIDTH)
        remark = comment(self.comment.translate(_STRUCTURE))
        if not self.comment:
            return lines
        last_line = f"{lines[-1]}  {remark}"
        return [*lines[:-1], last_line] if len(last_line) <= _WIDTH else [remark, *lines]


def format_targets(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"[{', '.join(names)}]"


def format_heading(name: str, parameters: Mapping[str, str], results: Mapping[str, str]) -> str:
    """Return the first line of a function's definition, from the types of its parameters and results."""
    taken, given = (", ".join(f"{kind} {each}" for each, kind in part.items()) for part in (parameters, results))
    return f"{name} = function({taken}) return ({given}) {{"


def format_call(function: str, arguments: Mapping[str, str], by_name: bool) -> list[str]:
    """Return the pieces of a call. DML takes names for all arguments or none, and fills in defaults only by name."""
    return call_pieces(function, [f"{name}={text}" if by_name else text for name, text in arguments.items()])


def format_literal(value: object) -> str:
    return f"list({', '.join(map(str, value))})" if isinstance(value, tuple) else scalar(value)


ExplicitArguments = set[tuple[str, str]]
"""The (function, parameter) pairs that every call in a script spells out, default or not."""


def find_explicit_arguments(calls: Iterable[tuple[DmlFunction, Mapping[str, object]]]) -> ExplicitArguments:
    """Return the arguments that some call sets to another value than the default.

    All calls must then pass them. SystemDS confuses the arguments of calls that leave out different ones, and computes
    with the wrong values.
    """
    return {
        (function.name, name)
        for function, arguments in calls
        for name, value in arguments.items()
        if isinstance(value, Tensor | Expression | Counted) or format_literal(value) != function.parameters.get(name)
    }


def wrap_script(text: str) -> str:
    """Break the lines that long names or many inputs have made too long."""
    return "\n".join(piece for line in text.split("\n") for piece in _wrap_line(line))


def _wrap_line(line: str) -> list[str]:
    if len(line) <= _FILE_WIDTH:
        return [line]
    code = line.lstrip()
    indent = line.removesuffix(code)
    if code.startswith("#"):
        hanging = " " * 13 if code.startswith("#   ") else " "  # as in a table of arguments
        return textwrap.wrap(line, _FILE_WIDTH, subsequent_indent=f"{indent}#{hanging}", break_on_hyphens=False)
    if "#" in code:  # which no string holds
        statement, _, remark = line.partition("#")
        return [*_wrap_line(f"{indent}#{remark}"), *_wrap_line(statement.rstrip())]
    pieces = _BREAK.sub(lambda match: "\n" if match[1] else match[0], code).split("\n")
    if " = function(" in code:
        start = next(i for i, piece in enumerate(pieces) if piece.startswith("return "))
        results = " ".join(pieces[start:])
        return fill_lines(pieces if len(results) > _WIDTH - 2 else [*pieces[:start], results], _FILE_WIDTH, "    ")
    return fill_lines(pieces, _FILE_WIDTH, f"{indent}  ", indent)
