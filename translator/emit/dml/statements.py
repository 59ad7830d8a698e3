"""Formatting calls and statements as lines of DML."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from nnlib.dml import DmlFunction, call_pieces, dml_lines, scalar
from nnlib.graph import Graph, Tensor
from translator.common.quoting import comment
from translator.emit.dml.lowering import Expression, LibraryCall

_WIDTH = 116  # inside a loop inside a function, in a file of 120 columns


@dataclass
class DmlStatement:
    """`target = pieces`; a line may break between two pieces."""

    target: str
    pieces: Sequence[str]
    comment: str = ""

    def lines(self) -> list[str]:
        lines = dml_lines([f"{self.target} =", *self.pieces], _WIDTH)
        remark = comment(self.comment)
        if not self.comment:
            return lines
        last_line = f"{lines[-1]}  {remark}"
        return [*lines[:-1], last_line] if len(last_line) <= _WIDTH else [remark, *lines]


ExplicitArguments = set[tuple[str, str]]
"""The (function, parameter) pairs that every call in a script spells out, default or not."""


def find_explicit_arguments(graphs: Iterable[Graph]) -> ExplicitArguments:
    """Return the arguments that some call in `graphs` sets to another value than the default.

    All calls must then pass them. SystemDS confuses the arguments of calls that leave out different ones, and computes
    with the wrong values.
    """
    calls = [node for graph in graphs for node in graph.nodes if isinstance(node, LibraryCall)]
    return {
        (function.name, name)
        for node in calls
        for function in filter(None, [node.forward, node.backward])
        for name, value in node.arguments.items()
        if isinstance(value, Tensor | Expression) or format_value(value, {}) != function.parameters.get(name)
    }


def format_call(
    function: DmlFunction, arguments: Mapping[str, object], names: Mapping[Tensor, str], explicit: ExplicitArguments
) -> list[str]:
    """Return the pieces of a call with those of `arguments` that `function` takes."""
    values = {
        name: format_value(arguments[name], names) if name in arguments or not default else default
        for name, default in function.parameters.items()
        if not default or (function.name, name) in explicit
    }
    # DML takes names for all arguments or for none, and fills in defaults only with names.
    only_matrices = all(isinstance(arguments.get(name), Tensor | Variable) for name in function.parameters)
    items = [text if only_matrices else f"{name}={text}" for name, text in values.items()]
    return call_pieces(function.name, items)


@dataclass(frozen=True)
class Variable:
    name: str


def format_value(value: object, names: Mapping[Tensor, str]) -> str:
    match value:
        case Tensor():
            return names[value]
        case Variable():
            return value.name
        case Expression():
            return value.text.format(*(names[tensor] for tensor in value.tensors))
        case tuple():
            return f"list({', '.join(map(str, value))})"
    return scalar(value)
