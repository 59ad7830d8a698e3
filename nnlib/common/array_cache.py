"""Arrays that never change, and so need preparing for a kernel only once."""

import weakref
from typing import Any

from nnlib.common.arrays import Array

_notes: dict[int, dict[object, Any]] = {}


def declare(array: Array) -> Array:
    """Make `array` read-only. Nobody may hold a view through which it could still be written."""
    array.setflags(write=False)
    if id(array) not in _notes:
        _notes[id(array)] = {}
        weakref.finalize(array, _notes.pop, id(array), None).atexit = False
    return array


def notes(array: Array) -> dict[object, Any] | None:
    """Return a place for what is derived from a declared array, which lasts as long as it does."""
    if array.flags.writeable:  # its owner may have taken the declaration back
        _notes.pop(id(array), None)
    return _notes.get(id(array))
