"""Limits the memory that a translation allocates, since a few bytes of a file can ask for any amount."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from translator.common import limits
from translator.common.errors import TranslationError
from translator.common.stored_arrays import StoredArray

_MAX_EXPANSION = 32
"""Trained weights hardly compress."""
_ALWAYS_ALLOWED_BYTES = 2**28
_BYTES_PER_VALUE = 4


def allowed_bytes(file_bytes: int) -> int:
    """Return how many bytes a file of this size may expand to."""
    return max(_ALWAYS_ALLOWED_BYTES, _MAX_EXPANSION * file_bytes)


@dataclass
class Budget:
    """Counts the values of a model's arrays before they are made, and refuses when they pass a limit."""

    file_bytes: int
    _file_values: int = 0
    _fresh_values: int = 0

    def spend_on_stored(self, arrays: Sequence[StoredArray]) -> None:
        """Count the file's arrays, all at once, so that none is read before a refusal."""
        if arrays:
            self._file_values += sum(array.footprint for array in arrays)
            largest = max(arrays, key=lambda array: array.footprint)
            self._check(f"{largest.name!r} of shape {largest.shape}")

    def spend(self, role: str, shape: Sequence[int], afresh: bool = False) -> None:
        """Count an array whose shape a config gives.

        One that starts `afresh` is the user's wish, so it is not held against the file's size.
        """
        if afresh:
            self._fresh_values += math.prod(shape)
        else:
            self._file_values += math.prod(shape)
        self._check(f"its {role} of shape {tuple(shape)}")

    def _check(self, culprit: str) -> None:
        total = self._file_values + self._fresh_values
        if total > limits.PARAMETER_VALUES:
            raise TranslationError(
                f"with {culprit}, the parameters have {total:,} values, and the limit is "
                f"{limits.PARAMETER_VALUES:,}. Check the sizes, or use --outputs to cut the network"
            )
        size = self._file_values * _BYTES_PER_VALUE
        if size > allowed_bytes(self.file_bytes):
            raise TranslationError(
                f"with {culprit}, a file of {self.file_bytes:,} bytes would swell to {size:,}, and the limit is "
                f"{allowed_bytes(self.file_bytes):,}. Check the sizes, or save the model again without compression"
            )


@dataclass
class StepBudget:
    """Counts the work on a model's Lambdas, since a few bytes of code can loop for ever."""

    _steps: int = 0

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > limits.EVALUATION_STEPS:
            raise TranslationError(
                f"the model's Lambdas take more than {limits.EVALUATION_STEPS:,} steps to read, which is the limit"
            )
