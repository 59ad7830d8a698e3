"""The ops that only traces hold, beside those in the table of bare ops."""

import inspect
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from translator.keras.bare import BARE_OPS, Dialect
from translator.keras.bare.table import AnyLower, BareOp
from translator.keras.lowering.table import Call
from translator.keras.traces.constants import TypeName
from translator.keras.traces.trace import Output, Trace, TraceNode


class Frame(Protocol):
    """One run through a trace, as a shortcut sees it."""

    def value(self, output: Output) -> Any:
        """Return what an earlier node gave."""

    def has_failed(self, output: Output) -> bool:
        """Whether an earlier node could not be lowered."""

    def run(self, trace: Trace, arguments: list[Any]) -> list[Any]:
        """Lower a loop's body or a branch."""


Shortcut: TypeAlias = Callable[[Call, TraceNode, Frame], Any]
"""Lowers a node by looking at the nodes before it, some of which may have failed. None declines."""

TRACE_OPS: dict[str, BareOp] = {}
SHORTCUTS: dict[str, list[Shortcut]] = {}


def trace_op(*names: str) -> Callable[[AnyLower], AnyLower]:
    """Register a lowering, which is called as that of a bare op is."""

    def register(lower: AnyLower) -> AnyLower:
        TRACE_OPS.update({name: BareOp(name, lower, {}) for name in names})
        return lower

    return register


def shortcut(*names: str) -> Callable[[Shortcut], Shortcut]:
    def register(function: Shortcut) -> Shortcut:
        for name in names:
            SHORTCUTS.setdefault(name, []).append(function)
        return function

    return register


def find_op(name: str) -> BareOp | None:
    return TRACE_OPS.get(name) or BARE_OPS.get((Dialect.NODE, name))


def keywords_for(op: BareOp, node: TraceNode) -> dict[str, Any]:
    """Return the attributes that the lowering takes, and any others that have an effect, which it will refuse."""
    taken = inspect.signature(op.lower).parameters
    keywords = {}
    for key, value in (node.defaults | node.attributes).items():
        is_type = isinstance(value[0] if isinstance(value, list) and value else value, TypeName)
        is_default = value == node.defaults[key] if key in node.defaults else not value
        if op.aliases.get(key, key) in taken or not (is_type or is_default):
            keywords[key] = value
    return keywords
