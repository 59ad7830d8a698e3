"""Spelling a training set-up as Python."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

from nnlib.common import fill_lines
from nnlib.training import Choice, Training, keywords
from translator.common.quoting import python_string

_WIDTH = 120
# Leaving these out means something else than their function's default.
_ALWAYS_STATED = ("from_logits", "axis")
_FIRST = ("learning_rate", "of", "target")


def setup_lines(setup: Training) -> list[str]:
    usual = Training()
    stated = {field.name: getattr(setup, field.name) for field in dataclasses.fields(setup)}
    stated = {name: value for name, value in stated.items() if value != getattr(usual, name) and value != []}
    items = [line for name, value in stated.items() for line in _lines(f"{name}=", value, 1)]
    return ["TRAINING = nn.Training(", *items, ")"] if items else ["TRAINING = nn.Training()"]


def _parts(value: object) -> tuple[str, list[tuple[str, object]], str] | None:
    """Return a container's opening, its items with their labels, and its closing."""
    if isinstance(value, Choice):
        defaults = keywords(value.function) | {"weight": 1, "before_activation": False}
        options = [(n, v) for n, v in value.options.items() if n in _ALWAYS_STATED or v != defaults.get(n)]
        options.sort(key=lambda option: (option[0] not in _FIRST, option[0] == "schedule"))
        return f"nn.{type(value).__name__}(", [("", value.kind), *((f"{n}=", v) for n, v in options)], ")"
    if isinstance(value, Mapping):
        return "{", [(f"{python_string(key)}: ", item) for key, item in value.items()], "}"
    return (
        ("[", [("", item) for item in value], "]")
        if isinstance(value, Sequence) and not isinstance(value, str)
        else None
    )


def _whole(value: object) -> str:
    if parts := _parts(value):
        return parts[0] + ", ".join(label + _whole(item) for label, item in parts[1]) + parts[2]
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return repr(int(value))
    return python_string(value) if isinstance(value, str) else repr(value)


def _shares_line(item_lines: list[str]) -> bool:
    """A loss or metric gets a line of its own."""
    return len(item_lines) == 1 and not item_lines[0].lstrip().startswith("nn.")


def _lines(label: str, value: object, depth: int) -> list[str]:
    indent, parts = "    " * depth, _parts(value)
    whole = f"{indent}{label}{_whole(value)},"
    if len(whole) <= _WIDTH:
        return [whole]
    if isinstance(value, str):
        pieces = [python_string(value[i : i + 90]) for i in range(0, len(value), 90)]
        return [f"{indent}{label}(", *(f"{indent}    {piece}" for piece in pieces), f"{indent}),"]
    if not parts:
        return [whole]
    lines: list[str] = []
    inner = indent + "    "
    items = (_lines(*item, depth + 1) for item in parts[1])
    for shares_lines, run in itertools.groupby(items, _shares_line):
        run_lines = [line for item_lines in run for line in item_lines]
        lines += fill_lines(map(str.strip, run_lines), _WIDTH, inner, inner) if shares_lines else run_lines
    return [f"{indent}{label}{parts[0]}", *lines, f"{indent}{parts[2]},"]
