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
    restore: Callable[[Array], Array] | None = None
    """If that sums parts of its one array, the way back, which cannot be derived since there are many."""

    def then(self, step: Callable[[Array], Array]) -> "ParamOrigin":
        """Return the origin of what `step` makes of this parameter."""
        return ParamOrigin(self.arrays, lambda *values: step(self.convert(*values)))

    def find_positions(self, value: Array) -> Array | None:
        """Return, in the shape of the parameter `value`, each element's index into `join_flat` of the stored arrays.

        Return None if the conversion does more than move or leave out elements.
        """
        positions = self._trace_positions(value)
        return None if positions is None or positions.min() < 0 else positions

    def invert(self, value: Array, present: Sequence[Array]) -> list[Array] | None:
        """Return the stored arrays that convert to `value`, or None if they cannot be derived.

        The elements that this parameter does not read are those of `present`.
        """
        if self.restore:
            return [self.restore(value)]
        positions = self._trace_positions(self.convert(*(array.read() for array in self.arrays)))
        if positions is None or value[positions < 0].any():
            return None
        # The padding's position, -1, is one further element.
        flat = join_flat([*present, np.zeros(1, value.dtype)])
        flat[positions] = value
        parts = np.split(flat, self._bounds[1:])
        return [part.reshape(array.shape) for array, part in zip(self.arrays, parts, strict=False)]

    @property
    def _bounds(self) -> list[int]:
        return [0, *itertools.accumulate(math.prod(array.shape) for array in self.arrays)]

    def _trace_positions(self, value: Array) -> Array | None:
        """Run the elements' numbers through the conversion. Zeros that it pads with get the position -1."""
        size = self._bounds[-1]
        dtype = np.result_type(np.int32, np.min_scalar_type(-size - 1))
        numbers = [
            np.arange(start + 1, stop + 1, dtype=dtype).reshape(array.shape)
            for array, (start, stop) in zip(self.arrays, itertools.pairwise(self._bounds), strict=True)
        ]
        with np.errstate(all="ignore"):
            positions = np.asarray(np.asarray(self.convert(*numbers)).astype(dtype, copy=False) - 1)
        if positions.min() < -1 or positions.max() >= size:
            return None
        is_read = np.zeros(size + 1, bool)
        is_read[positions] = True
        if np.count_nonzero(is_read[:-1]) != np.count_nonzero(positions >= 0):
            return None
        stored = join_flat([*(array.read() for array in self.arrays), np.zeros(1, "float32")])
        return positions if np.array_equal(stored[positions], value, equal_nan=True) else None
