"""Which stored arrays a parameter was made of, and where each of its values lies in them."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nnlib.common import Array
from translator.common.stored_arrays import StoredArray


def join_flat(arrays: Sequence[Array]) -> Array:
    return np.concatenate([array.ravel() for array in arrays])


@dataclass(frozen=True)
class ParamOrigin:
    arrays: Sequence[StoredArray]
    convert: Callable[..., Array]
    """The reader's own conversion, from the values of `arrays` to those of the parameter."""

    def then(self, step: Callable[[Array], Array]) -> "ParamOrigin":
        """Return the origin of what `step` makes of this parameter."""
        return ParamOrigin(self.arrays, lambda *values: step(self.convert(*values)))

    def find_positions(self, value: Array) -> Array | None:
        """Return, in the shape of the parameter `value`, each element's index into `join_flat` of the stored arrays.

        The indices are run through the conversion. Return None if that does more than move or leave out elements.
        """
        bounds = [0, *itertools.accumulate(math.prod(array.shape) for array in self.arrays)]
        indices = [
            np.arange(start, stop).reshape(array.shape)
            for array, (start, stop) in zip(self.arrays, itertools.pairwise(bounds), strict=True)
        ]
        positions = np.asarray(self.convert(*indices)).astype("int64", copy=False)
        if positions.min() < 0 or positions.max() >= bounds[-1] or np.bincount(positions.ravel()).max() > 1:
            return None
        stored = join_flat([array.read() for array in self.arrays])
        return positions if np.array_equal(stored[positions], value, equal_nan=True) else None
