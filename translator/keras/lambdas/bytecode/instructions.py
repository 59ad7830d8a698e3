"""The small stack machine to which the bytecode of every Python is reduced."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple


class Marker(Enum):
    NULL = auto()
    """What Python pushes beside a callee that is no method."""
    UNBOUND = auto()
    """What a variable holds before it is assigned."""


class Action(Enum):
    """What an instruction does. The comments give its argument."""

    CONSTANT = auto()  # the value, which may be a Program
    GLOBAL = auto()  # the name, as for the next eight
    LOAD = auto()
    STORE = auto()
    MAKE_CELL = auto()
    LOAD_CELL = auto()
    STORE_CELL = auto()
    ATTRIBUTE = auto()
    SET_ATTRIBUTE = auto()
    IMPORT = auto()
    POP = auto()
    COPY = auto()  # a depth in the stack, where 1 is the top, as for the next four
    SWAP = auto()
    APPEND = auto()
    EXTEND = auto()
    ADD_ENTRY = auto()
    UNARY = auto()  # the operator
    BINARY = auto()  # the operator. "[]" is indexing, and "/2" Python 2's division
    SET_ITEM = auto()
    BUILD = auto()  # the kind of value, and the number of its parts
    UNPACK = auto()  # the number of targets, and the position of a starred one or None
    CALL = auto()  # a CallForm
    FUNCTION = auto()
    SET_FUNCTION = auto()  # which part of the function on top the value below it is
    JUMP = auto()  # the target's index, as for the next three
    JUMP_IF_TRUE = auto()
    JUMP_IF_FALSE = auto()
    NEXT = auto()
    YIELD = auto()
    RETURN = auto()
    RAISE = auto()


BRANCHES = (Action.JUMP_IF_TRUE, Action.JUMP_IF_FALSE)
JUMPS = (Action.JUMP, Action.NEXT, *BRANCHES)

_FIXED_EFFECTS = {
    action: effect
    for effect, actions in {
        (0, 0): (Action.MAKE_CELL, Action.JUMP, Action.RAISE),
        (0, 1): (Action.CONSTANT, Action.GLOBAL, Action.LOAD, Action.LOAD_CELL),
        (1, 0): (Action.STORE, Action.STORE_CELL, Action.POP, Action.RETURN, *BRANCHES),
        (1, 1): (Action.ATTRIBUTE, Action.UNARY, Action.FUNCTION, Action.YIELD),
        (1, 2): (Action.NEXT,),
        (2, 0): (Action.SET_ATTRIBUTE,),
        (2, 1): (Action.IMPORT, Action.BINARY, Action.SET_FUNCTION),
        (3, 0): (Action.SET_ITEM,),
    }.items()
    for action in actions
}


class CallParts(NamedTuple):
    """What a call finds on the stack. A part that it lacks is NULL."""

    callee: Any
    positional: list[Any]
    keyword_names: Any
    """One tuple, or a list of the names."""
    keyword_values: list[Any]
    star: Any
    double_star: Any


@dataclass(frozen=True)
class CallForm:
    """How a call's parts lie on the stack."""

    arguments: int = 0
    pairs: int = 0
    """Up to Python 3.5, each keyword argument lies above its name."""
    has_names: bool = False
    """Later, a tuple names the last arguments."""
    has_star: bool = False
    is_star_below_pairs: bool = False
    """As it is in Python 3.5."""
    has_double_star: bool = False
    has_self: bool = False
    """From Python 3.11 on, the callee comes with a NULL or with its first argument."""

    @property
    def size(self) -> int:
        flags = self.has_names, self.has_star, self.has_double_star, self.has_self
        return 1 + self.arguments + 2 * self.pairs + sum(flags)

    def split(self, items: Sequence[Any]) -> CallParts:
        rest = list(items)
        double_star = rest.pop() if self.has_double_star else Marker.NULL
        star_index = -1 - 2 * self.pairs if self.is_star_below_pairs else -1
        star = rest.pop(star_index) if self.has_star else Marker.NULL
        names = rest.pop() if self.has_names else Marker.NULL
        plain = len(rest) - 2 * self.pairs
        callee, *positional = [item for item in rest[:plain] if item is not Marker.NULL] or [Marker.NULL]
        if self.pairs:
            names = rest[plain::2]
        return CallParts(callee, positional, names, rest[plain + 1 :: 2], star, double_star)


class Instruction(NamedTuple):
    action: Action
    argument: Any = None

    def stack_effect(self) -> tuple[int, int]:
        """Return how many values it needs, and how many it leaves in their place if it does not jump."""
        argument = self.argument
        match self.action:
            case Action.COPY:
                return argument, argument + 1
            case Action.SWAP:
                return argument, argument
            case Action.APPEND | Action.EXTEND:
                return argument + 1, argument
            case Action.ADD_ENTRY:
                return argument + 2, argument
            case Action.BUILD:
                return argument[1], 1
            case Action.UNPACK:
                return 1, argument[0]
            case Action.CALL:
                return argument.size, 1
        return _FIXED_EFFECTS[self.action]

    def successors(self, index: int) -> list[int]:
        """Return the indices of the instructions that can follow this one, which is at `index`."""
        if self.action in (Action.RETURN, Action.RAISE):
            return []
        if self.action is Action.JUMP:
            return [self.argument]
        return [index + 1, self.argument] if self.action in JUMPS else [index + 1]


@dataclass(frozen=True)
class Program:
    """A function's code. Two that are equal compute the same, whichever Python they came from."""

    name: str
    filename: str
    positional: tuple[str, ...]
    keyword_only: tuple[str, ...]
    star: str | None
    double_star: str | None
    frees: tuple[str, ...]
    """The variables of its closure."""
    is_generator: bool
    is_python_2: bool
    instructions: tuple[Instruction, ...]

    def walk(self) -> Iterator[Instruction]:
        """Yield its instructions, and those of the functions in it."""
        for instruction in self.instructions:
            yield instruction
            if isinstance(instruction.argument, Program):
                yield from instruction.argument.walk()


def pop_items(stack: list[Any], count: int) -> list[Any]:
    """Remove the top `count` values, and return them with the deepest first."""
    items = stack[len(stack) - count :]
    del stack[len(stack) - count :]
    return items
