"""Noting the kernels that a layer launches, so that `nnlib.engines.cpu.tapes` can launch them again without Python.

That is right only if the kernels did all of the layer's work. So while a layer is recorded, NumPy cannot write to
its arrays, and a kernel may take only what was allocated for it, the layer's operands, and constants. A constant is an
array that an earlier call passed too. A tuned function that looks at values must use `read_verdict` or `refuse`.
"""

import weakref
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from numpy import ndarray

from nnlib.common.arrays import Array

GUARD = 0
"""In place of a kernel's entry."""


class UnrecordableError(Exception):
    """The layer does some of its work outside the kernels."""


class Listener(Protocol):
    def note_allocation(self, array: Array) -> None: ...

    def note_launch(self, entry: int, tasks: int, arguments: Sequence[object]) -> None: ...


active: ContextVar[Listener | None] = ContextVar("recorder", default=None)


def read_verdict(verdict: Array) -> bool:
    """Return the 0 or 1 that a kernel wrote. A tape stops here whenever the kernel writes the other."""
    holds = bool(verdict[0])
    if recorder := active.get():
        recorder.note_launch(GUARD, holds, [verdict])
    return holds


def refuse() -> None:
    """Keep the present layer off any tape."""
    if isinstance(active.get(), LaunchRecorder):
        raise UnrecordableError


def owner_of(array: Array) -> Array:
    while isinstance(array.base, ndarray):
        array = array.base
    return array


class ConstantFinder:
    """Notes the arrays that the kernels take. Those that outlive the call are in `survivors`, by their identity."""

    def __init__(self) -> None:
        self.survivors: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()

    def note_allocation(self, array: Array) -> None:
        pass

    def note_launch(self, entry: int, tasks: int, arguments: Sequence[object]) -> None:
        owners = [owner_of(argument) for argument in arguments if isinstance(argument, ndarray)]
        self.survivors.update({id(owner): owner for owner in owners})


@dataclass(eq=False)
class Buffer:
    """An allocation, and the launches during which it is needed."""

    array: weakref.ref[Array]
    address: int
    size: int
    first: int
    last: int


class Location(NamedTuple):
    buffer: Buffer
    offset: int
    """In bytes."""


class Launch(NamedTuple):
    entry: int
    tasks: int
    arguments: list[object]
    """Numbers, None, constant arrays and locations."""


class LaunchRecorder:
    def __init__(self, constants: Mapping[int, Array]) -> None:
        self._constants = constants
        self._buffers: dict[int, Buffer] = {}
        self.launches: list[Launch] = []

    def note_allocation(self, array: Array) -> None:
        array.setflags(write=False)  # which the kernels ignore
        now = len(self.launches)
        self._buffers[id(array)] = Buffer(weakref.ref(array), array.ctypes.data, array.nbytes, now, now)

    def note_launch(self, entry: int, tasks: int, arguments: Sequence[object]) -> None:
        self.launches.append(Launch(entry, tasks, [self._describe(argument) for argument in arguments]))

    def locate(self, array: Array) -> Location:
        """Return where an array lies, and keep that memory for it up to the next launch."""
        owner = owner_of(array)
        buffer = self._buffers.get(id(owner))
        if buffer is None or buffer.array() is not owner:
            raise UnrecordableError
        buffer.last = len(self.launches)
        return Location(buffer, array.ctypes.data - buffer.address)

    def _describe(self, argument: object) -> object:
        if not isinstance(argument, ndarray):
            return argument
        owner = owner_of(argument)
        return argument if self._constants.get(id(owner)) is owner else self.locate(argument)
