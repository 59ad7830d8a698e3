"""What differs between the devices on which a Python script runs."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from nnlib.common.arrays import Array
from nnlib.common.dispatch import Mode
from nnlib.common.params import Snapshot


class Device(Protocol):
    xp: Any
    """The module of its arrays."""

    def running(self, mode: Mode, samples: int, remedy: str) -> AbstractContextManager[None]:
        """Return the context for work on batches of `samples`. `remedy` tells the user how to make them smaller."""

    def place_params(self, params: Snapshot) -> Mapping[str, Array]:
        """Return the parameters as its own arrays."""

    def batch_size(self, params: Snapshot, values: float) -> int:
        """Return how many samples to take at once, if each has that many `values` in the largest tensor."""

    def are_finite(self, arrays: Sequence[Array]) -> bool: ...
