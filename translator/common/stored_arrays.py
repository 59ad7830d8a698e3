"""An array in a weights file of any format, which is read only when it is needed."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from nnlib.common import Array
from translator.common.errors import TranslationError


@dataclass(frozen=True, eq=False)
class StoredArray:
    """An array that has not been read yet, so that its shape can be checked first."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    """As NumPy names it, or as TensorFlow does if NumPy has no such type."""
    footprint: int
    """How many values are unpacked to read it. HDF5 unpacks whole chunks, which can be far larger than the array."""
    _load: Callable[[], Array] = field(repr=False)

    def read_exact(self) -> Array:
        """Return the values in their own type. Those in bfloat16 come as float32, and strings as bytes objects."""
        return self._load()

    def read(self) -> Array:
        """Return the values in float32."""
        values = self._load()
        if values.dtype.kind not in "fiub":
            raise TranslationError(f"{self.name!r} holds {self.dtype}, not numbers. Save it as float32")
        return np.asarray(values, "float32")
