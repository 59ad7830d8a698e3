"""What a translation may allocate. A few bytes of a file can ask for any amount."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from translator.common import limits
from translator.common.errors import TranslationError
from translator.common.hdf5 import StoredArray

# Trained weights hardly compress.
_MOST_SWELLING, _ALWAYS_ALLOWED_BYTES = 32, 2**28
_BYTES_PER_VALUE = 4


def allowed_bytes(file_bytes: int) -> int:
    """Return to how much a file of this size may swell."""
    return max(_ALWAYS_ALLOWED_BYTES, _MOST_SWELLING * file_bytes)


@dataclass
class Budget:
    file_bytes: int
    _from_file: int = 0
    _afresh: int = 0
    _indices: int = 0

    def spend_on_stored(self, arrays: Sequence[StoredArray]) -> None:
        """All at once, so that none is read in vain."""
        if arrays:
            self._from_file += sum(array.footprint for array in arrays)
            largest = max(arrays, key=lambda array: array.footprint)
            self._check(f"{largest.name!r} of shape {largest.shape}")

    def spend(self, role: str, shape: Sequence[int], afresh: bool = False) -> None:
        """Call this before making an array from a config's numbers. One that starts afresh, the user has asked for."""
        if afresh:
            self._afresh += math.prod(shape)
        else:
            self._from_file += math.prod(shape)
        self._check(f"its {role} of shape {tuple(shape)}")

    def spend_on_indices(self, count: int) -> None:
        """Each one that is gathered becomes an op."""
        self._indices += count
        if self._indices > limits.LAYERS:
            raise TranslationError(
                f"with its {count:,}, the model gathers more than {limits.LAYERS:,} fixed indices, which is the "
                "limit. Use --outputs to cut the network before it"
            )

    def _check(self, culprit: str) -> None:
        if (total := self._from_file + self._afresh) > limits.PARAMETER_VALUES:
            raise TranslationError(
                f"with {culprit}, the parameters have {total:,} values, and the limit is "
                f"{limits.PARAMETER_VALUES:,}. Check the sizes, or use --outputs to cut the network"
            )
        if (size := self._from_file * _BYTES_PER_VALUE) > allowed_bytes(self.file_bytes):
            raise TranslationError(
                f"with {culprit}, a file of {self.file_bytes:,} bytes would swell to {size:,}, and the limit is "
                f"{allowed_bytes(self.file_bytes):,}. Check the sizes, or save the model again without compression"
            )
