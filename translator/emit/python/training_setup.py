"""Formatting a training set-up as Python."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

from nnlib.common import fill_lines
from nnlib.training import Choice, DataLayer, Training, keywords
from translator.common.quoting import python_string

_WIDTH = 120
# Leaving these out means something else than their function's default.
_ALWAYS_STATED = ("from_logits", "axis")
_LEADING_OPTIONS = ("learning_rate", "of", "target")


def format_setup(setup: Training) -> list[str]:
    defaults = Training()
    stated = {field.name: getattr(setup, field.name) for field in dataclasses.fields(setup)}
    stated = {name: value for name, value in stated.items() if value != getattr(defaults, name) and value != []}
    items = [line for name, value in stated.items() for line in _format_item(f"{name}=", value, 1)]
    return ["TRAINING = nn.Training(", *items, ")"] if items else ["TRAINING = nn.Training()"]


def _split_container(value: object) -> tuple[str, list[tuple[str, object]], str] | None:
    """Return a container's opening bracket, its items with their labels, and its closing bracket; or else None."""
    if isinstance(value, Choice):
        defaults = keywords(value.function) | {"weight": 1, "before_activation": False, "masked": True}
        options = [(n, v) for n, v in value.options.items() if n in _ALWAYS_STATED or v != defaults.get(n)]
        options.sort(key=lambda option: (option[0] not in _LEADING_OPTIONS, option[0] == "schedule"))
        return f"nn.{type(value).__name__}(", [("", value.kind), *((f"{n}=", v) for n, v in options)], ")"
    if isinstance(value, DataLayer):
        plain = vars(DataLayer(value.type, value.source))
        stated = [(f"{name}=", each) for name, each in vars(value).items() if each != plain[name] or name == "phase"]
        return "nn.DataLayer(", [("", value.type), ("", value.source), *stated], ")"
    if isinstance(value, Mapping):
        return "{", [(f"{python_string(key)}: ", item) for key, item in value.items()], "}"
    if isinstance(value, Sequence) and not isinstance(value, str):
        return "[", [("", item) for item in value], "]"
    return None


def _format_inline(value: object) -> str:
    if parts := _split_container(value):
        opening, items, closing = parts
        return opening + ", ".join(label + _format_inline(item) for label, item in items) + closing
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return repr(int(value))
    return python_string(value) if isinstance(value, str) else repr(value)


def _can_share_line(item_lines: list[str]) -> bool:
    """Whether an item may stand beside others. A loss or metric gets a line of its own."""
    return len(item_lines) == 1 and not item_lines[0].lstrip().startswith("nn.")


def _format_item(label: str, value: object, depth: int) -> list[str]:
    """Return the lines of `label` and `value`, with a final comma. What is too long is broken up."""
    indent = "    " * depth
    one_line = f"{indent}{label}{_format_inline(value)},"
    if len(one_line) <= _WIDTH:
        return [one_line]
    if isinstance(value, str):
        pieces = [python_string(value[i : i + 90]) for i in range(0, len(value), 90)]
        return [f"{indent}{label}(", *(f"{indent}    {piece}" for piece in pieces), f"{indent}),"]
    parts = _split_container(value)
    if not parts:
        return [one_line]
    opening, labelled, closing = parts
    lines: list[str] = []
    inner = indent + "    "
    items = (_format_item(*item, depth + 1) for item in labelled)
    for shares_lines, run in itertools.groupby(items, _can_share_line):
        run_lines = [line for item_lines in run for line in item_lines]
        lines += fill_lines(map(str.strip, run_lines), _WIDTH, inner, inner) if shares_lines else run_lines
    return [f"{indent}{label}{opening}", *lines, f"{indent}{closing},"]
