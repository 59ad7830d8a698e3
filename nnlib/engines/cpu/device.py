"""The CPU as a `Device` of the Python engine."""

import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dispatch import Mode, using
from nnlib.common.params import Snapshot
from nnlib.engines.cpu import memory

# Small tensors stay in the cache, and large ones share the reading of weights.
_MIN_BUDGET, _MOST_BUDGET = 2**23, 2**24
_WEIGHTS_PER_VALUE = 4
# A net with few weights does best on smaller tensors still, so long as a recurrent step has samples enough.
_CACHED_VALUES, _VALUES_PER_WEIGHT, _FEWEST_CACHED_SAMPLES = 2**19, 16, 64


class Cpu:
    xp: Any = np

    def __init__(self, tuned: bool) -> None:
        self._tuned = tuned
        self._param_count = 0
        weakref.finalize(self, memory.release).atexit = False

    def running(self, mode: Mode, samples: int, remedy: str) -> AbstractContextManager[None]:
        return using(mode if self._tuned else Mode.REFERENCE)

    def place_params(self, params: Snapshot) -> Snapshot:
        return params

    def batch_size(self, params: Snapshot, values: float) -> int:
        self._param_count = self._param_count or sum(value.size for value in params.values())
        budget = min(max(self._param_count // _WEIGHTS_PER_VALUE, _MIN_BUDGET), _MOST_BUDGET)
        cached = max(_CACHED_VALUES, _VALUES_PER_WEIGHT * self._param_count, _FEWEST_CACHED_SAMPLES * values)
        return max(1, int(min(budget, cached) // values))

    def are_finite(self, arrays: Sequence[Array]) -> bool:
        return all(np.isfinite(array).all() for array in arrays)
