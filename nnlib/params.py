"""A model's parameters as a mapping that guards their names and shapes."""

import difflib
import functools
import operator
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from nnlib import constants
from nnlib.arrays import Array, on_host

Derive = Callable[[Mapping[str, Array]], dict[str, Array | None]]


class Snapshot(dict[str, Array]):
    """An engine's own copy of `sources`, which nothing changes."""

    def __init__(self, arrays: Mapping[str, Array], sources: Mapping[str, Array]) -> None:
        super().__init__(arrays)
        # Its owner may write to an array whose declaration was taken back, and then declare it again.
        self._sources = {name: weakref.ref(array) for name, array in sources.items() if not array.flags.writeable}
        self.derived: dict[Derive, dict[str, Array | None]] = {}

    def lacks(self, sources: Mapping[str, Array]) -> set[str]:
        """Return the names of those that it is no copy of."""
        known = self._sources
        return {name for name, a in sources.items() if name not in known or known[name]() is not a or a.flags.writeable}


class Params(Mapping[str, Array]):
    """Parameter name to read-only array. Assign an array of the same shape to change one."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self._arrays = {name: constants.declare(array.astype("float32", copy=False)) for name, array in arrays.items()}

    def __getitem__(self, name: str) -> Array:
        if name not in self._arrays:
            close = difflib.get_close_matches(str(name), self._arrays)
            raise KeyError(f"there is no parameter {name!r}" + (f"; the nearest are {close}" if close else ""))
        return self._arrays[name]

    def __setitem__(self, name: str, value: ArrayLike) -> None:
        array = np.array(on_host(value), "float32", order="C")
        if array.shape != self[name].shape:
            raise ValueError(f"parameter {name!r} has shape {self[name].shape}, not {array.shape}")
        self._arrays[name] = constants.declare(array)

    def current(self) -> dict[str, Array]:
        """Return the arrays as they are now, whatever another thread assigns later."""
        return self._arrays.copy()

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        return f"Params({ {name: array.shape for name, array in self.items()} })"


def check_holds(params: Collection[str], names: Iterable[str]) -> None:
    if missing := [name for name in names if name not in params]:
        raise ValueError(
            f"the weights lack {missing[:6]}, which model.json names: they are damaged, or another model's"
        )


def until_changed(derive: Derive) -> Derive:
    """Run a function of a `Net`'s parameters again only after one is assigned. For another mapping, run it always."""
    lock, sources, result = threading.Lock(), list[weakref.ref[Array]](), dict[str, Array | None]()

    @functools.wraps(derive)
    def remembering(p: Mapping[str, Array]) -> dict[str, Array | None]:
        nonlocal sources, result
        if isinstance(p, Snapshot):
            return p.derived[derive] if derive in p.derived else p.derived.setdefault(derive, derive(p))
        if not isinstance(p, Params):
            return derive(p)
        with lock:
            arrays = list(p._arrays.values())
            if any(map(operator.attrgetter("flags.writeable"), arrays)):  # as in a deep copy
                sources = []
                return derive(p)
            if len(arrays) != len(sources) or not all(map(operator.is_, arrays, map(operator.call, sources))):
                sources, result = [], {}  # free the old arrays first
                result = {name: None if a is None else constants.declare(a) for name, a in derive(p).items()}
                sources = list(map(weakref.ref, arrays))
            return result

    return remembering
