"""A model's parameters as a mapping that guards their names and shapes."""

import difflib
import functools
import hashlib
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from nnlib.common import array_cache
from nnlib.common.arrays import Array, on_host
from nnlib.common.dtypes import is_integer, storage_of

Derive = Callable[[Mapping[str, Array]], dict[Any, Array | None]]

_is_writeable = operator.attrgetter("flags.writeable")


def _unknown_param_error(name: str, known: Iterable[str]) -> KeyError:
    close = difflib.get_close_matches(str(name), known)
    return KeyError(f"there is no parameter {name!r}" + (f"; the nearest are {close}" if close else ""))


class Snapshot(dict[str, Array]):
    """The parameters at one moment, with the arrays derived from them. A call uses one snapshot from start to end."""

    def __init__(self, arrays: Mapping[str, Array], read_only: bool = False) -> None:
        super().__init__(arrays)
        self._read_only = read_only
        self._derived: dict[Derive, dict[Any, Array | None]] = {}

    def __missing__(self, name: str) -> NoReturn:
        raise _unknown_param_error(name, self)

    def get_derived(self, derive: Derive) -> dict[Any, Array | None]:
        """Return `derive(self)`, computed once. Threads that race each compute it, since a fork could orphan a lock."""
        if derive not in self._derived:
            result = derive(self)
            if self._read_only:
                for array in result.values():
                    if isinstance(array, np.ndarray):
                        array_cache.freeze(array)
            self._derived.setdefault(derive, result)
        return self._derived[derive]


class Params(Mapping[str, Array]):
    """Parameter name to read-only array. Assign an array of the same shape to change one."""

    def __init__(self, arrays: Mapping[str, Array], as_stored: bool = True) -> None:
        self._arrays = {
            name: array_cache.freeze(np.asarray(array, storage_of(array))) for name, array in arrays.items()
        }
        self._snapshot: Snapshot | None = None
        self.as_stored = as_stored
        """Whether all values come from files, and none from the running program."""

    def __getitem__(self, name: str) -> Array:
        if name not in self._arrays:
            raise _unknown_param_error(name, self._arrays)
        return self._arrays[name]

    def __setitem__(self, name: str, value: ArrayLike) -> None:
        self.assign({name: value}, as_stored=False)

    def assign(self, values: Mapping[str, ArrayLike], as_stored: bool) -> None:
        """Change several in one step, so that no other thread sees only some of them changed."""
        arrays = {name: self._copy_as_stored(name, on_host(value)) for name, value in values.items()}
        for name, array in arrays.items():
            if array.shape != self[name].shape:
                raise ValueError(f"parameter {name!r} has shape {self[name].shape}, not {array.shape}")
            array_cache.freeze(array)
        self._arrays = self._arrays | arrays  # an update in place would yield to other threads as old arrays are freed
        self._snapshot = None
        self.as_stored = as_stored

    def _copy_as_stored(self, name: str, value: ArrayLike) -> Array:
        array = np.array(value, self[name].dtype, order="C")
        if is_integer(array) and not np.array_equal(array, value):
            raise ValueError(f"parameter {name!r} holds integers, so its values must be whole numbers")
        return array

    def snapshot(self) -> Snapshot:
        """Return the arrays as they are now, whatever another thread assigns later."""
        arrays = self._arrays
        snapshot = self._snapshot
        if any(map(_is_writeable, arrays.values())):  # as in a deep copy, which may be edited in place
            self._snapshot = None
            return Snapshot(arrays)
        if snapshot is None or not all(map(operator.is_, arrays.values(), snapshot.values())):
            self._snapshot = snapshot = Snapshot(arrays, read_only=True)
        return snapshot

    def __copy__(self) -> Self:
        """Return itself: a shallow copy stands for the same net. `dict(params)` keeps the present values."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_snapshot": None}

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        return f"Params({ {name: array.shape for name, array in self.items()} })"


def check_has_params(params: Collection[str], names: Iterable[str]) -> None:
    if missing := [name for name in names if name not in params]:
        raise ValueError(
            f"the weights lack {missing[:6]}, which model.json names: they are damaged, or another model's"
        )


def digest(params: Mapping[str, Array]) -> str:
    """Return a checksum of the values. Folders and checkpoints store it."""
    checksum = hashlib.sha256()
    for name in sorted(params):
        checksum.update(np.require(params[name], "<f4", "C").data)
    return checksum.hexdigest()


def until_changed(derive: Derive) -> Derive:
    """Run a function of a `Net`'s parameters again only after one is assigned. For another mapping, run it always."""

    @functools.wraps(derive)
    def cached(p: Mapping[str, Array]) -> dict[Any, Array | None]:
        if isinstance(p, Params):
            p = p.snapshot()
        return p.get_derived(derive) if isinstance(p, Snapshot) else derive(p)

    return cached
