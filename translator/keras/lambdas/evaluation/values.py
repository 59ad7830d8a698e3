"""The values of a function under evaluation, beside Python's numbers, texts and containers and NumPy's arrays.

A FreeSize among them is the None in a static shape. It passes for None in a test, and for the size anywhere else.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from nnlib.graph import Tensor
from translator.keras.lambdas.bytecode.instructions import Marker, Program


@dataclass(eq=False, repr=False)
class TensorValue:
    """What is a tensor to the source."""

    value: Any
    """A tensor of the graph, or numbers and FreeSizes in nested lists, as `tf.shape` gives."""
    mask: Tensor | None = None
    """Keras keeps it on the object, so the result of an op has none."""
    may_be_list: bool = False
    """Before Keras 3, a file does not show whether a layer got `x` or `[x]`."""

    def __repr__(self) -> str:
        return "a tensor"


class StaticShape(tuple[Any, ...]):
    """TensorFlow's TensorShape."""


class TopValues(tuple[Any, ...]):
    """What `top_k` returns: the values and the indices."""


class SavedList(list[Any]):
    """A list in the file's JSON, which may have been a tuple or an array."""


@dataclass(frozen=True)
class LibraryName:
    """A module or a function of those that are known, by its dotted path."""

    path: str
    taken_from: str = field(default="", compare=False)
    """The global that was taken to be this module."""


@dataclass(eq=False)
class ClosureCell:
    contents: Any = field(default=Marker.UNBOUND, repr=False)


@dataclass(eq=False, repr=False)
class UserFunction:
    program: Program
    defaults: tuple[Any, ...] = ()
    keyword_defaults: dict[str, Any] = field(default_factory=dict)
    cells: tuple[Any, ...] = ()

    def __repr__(self) -> str:
        return "a function"


@dataclass(frozen=True, eq=False, repr=False)
class BoundMethod:
    """One of our own functions, which stands for a method of some value."""

    name: str
    function: Callable[..., Any]

    def __repr__(self) -> str:
        return f"the method {self.name}"


@dataclass(frozen=True)
class Unavailable:
    """An object that the file names but does not hold. Reading its variable is refused."""

    description: str


class Opaque(Enum):
    """A value that can only be passed on."""

    TEXT = "a formatted text"
    """It serves for names and messages, so it is never worked out."""
    SCOPE = "a scope"


def describe(value: Any) -> str:
    """Name a value's kind, for a message."""
    if isinstance(value, TensorValue | UserFunction | BoundMethod):
        return repr(value)
    if isinstance(value, LibraryName):
        return f"{value.taken_from!r} (taken to be a module)" if value.taken_from else value.path
    if isinstance(value, Opaque):
        return value.value
    if isinstance(value, str | int | float | None):
        return f"{value!r:.60}"
    if isinstance(value, list | tuple):
        return "a list" if isinstance(value, list) else "a tuple"
    kind = type(value).__name__
    return {"FreeSize": "a free size", "ndarray": "an array"}.get(kind, f"a {kind}")
