"""A cache for each read-only array, so that a kernel packs or transforms a model's weights only once."""

import weakref
from typing import Any

from nnlib.common.arrays import Array

_caches: dict[int, dict[object, Any]] = {}


def freeze(array: Array) -> Array:
    """Make `array` read-only and give it a cache. Nobody may hold a view through which it could still be written."""
    array.setflags(write=False)
    if id(array) not in _caches:
        _caches[id(array)] = {}
        weakref.finalize(array, _caches.pop, id(array), None).atexit = False
    return array


def cache_of(array: Array) -> dict[object, Any] | None:
    """Return a frozen array's cache, which lasts as long as the array does, or None if it is not frozen."""
    if array.flags.writeable:  # its owner may have made it writeable again
        _caches.pop(id(array), None)
    return _caches.get(id(array))
