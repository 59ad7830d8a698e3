"""A model's parameters as a mapping that guards their names and shapes."""

import difflib
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from nnlib.arrays import Array


class Params(Mapping[str, Array]):
    """Parameter name to read-only array. Assign an array of the same shape to change one."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self._arrays = arrays
        for array in arrays.values():
            array.setflags(write=False)

    def __getitem__(self, name: str) -> Array:
        if name not in self._arrays:
            close = difflib.get_close_matches(str(name), self._arrays)
            raise KeyError(f"there is no parameter {name!r}" + (f"; the nearest are {close}" if close else ""))
        return self._arrays[name]

    def __setitem__(self, name: str, value: ArrayLike) -> None:
        array = np.array(value, "float32", order="C")
        if array.shape != self[name].shape:
            raise ValueError(f"parameter {name!r} has shape {self[name].shape}, not {array.shape}")
        array.setflags(write=False)
        self._arrays[name] = array

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        return f"Params({ {name: array.shape for name, array in self.items()} })"
