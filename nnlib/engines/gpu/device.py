"""A GPU as a `Device` of the Python engine."""

import contextlib
import os
import threading
import traceback
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nnlib.common.arrays import Array
from nnlib.common.dispatch import Mode, using
from nnlib.common.errors import EngineError
from nnlib.common.params import Snapshot
from nnlib.engines.gpu import install
from nnlib.engines.gpu.capture import free_retired_pools

_MOST_BUDGET = 2**26
_BYTES_PER_VALUE = 128
"""Of the device's memory, for each value of a batch's largest tensor: room for 32 such tensors."""


class _DeviceCopy(Snapshot):
    """The device's copy of `sources`."""

    def __init__(self, arrays: Mapping[str, Array], sources: Mapping[str, Array]) -> None:
        super().__init__(arrays)
        # Its owner may write to an array that is not frozen, and then freeze it again.
        self._sources = {name: weakref.ref(array) for name, array in sources.items() if not array.flags.writeable}

    def stale_names(self, sources: Mapping[str, Array]) -> set[str]:
        """Return the names of the `sources` of which it holds no up-to-date copy."""
        known = self._sources
        return {
            name
            for name, array in sources.items()
            if name not in known or known[name]() is not array or array.flags.writeable
        }


class Gpu:
    """The device that is current in CuPy when this is made."""

    def __init__(self) -> None:
        self.xp: Any = install.load_cupy()
        device = self.xp.cuda.Device()
        self._number = device.id
        self._bytes = device.mem_info[1]
        self._lock = threading.Lock()
        self._process = os.getpid()
        self._placed: weakref.ref[Snapshot] | None = None
        self._copy = _DeviceCopy({}, {})

    @contextlib.contextmanager
    def running(self, mode: Mode, samples: int, remedy: str) -> Iterator[None]:
        if os.getpid() != self._process:
            raise EngineError("CUDA does not work in a forked child. Start the workers by the method 'spawn'")
        # One call at a time, and each to its end: the next may come on another stream, and read what this one wrote.
        with self._lock, self.xp.cuda.Device(self._number), using(mode):
            free_retired_pools()
            try:
                yield
            except self.xp.cuda.memory.OutOfMemoryError as error:
                traceback.clear_frames(error.__traceback__)  # they hold the tensors, and the caller may try again
                advice = remedy if samples > 1 else "Free some, or use engine='cpu'"
                raise EngineError(
                    f"GPU {self._number} ran out of its {self._bytes / 2**30:.1f} GiB of memory "
                    f"at a batch size of {samples}. {advice}"
                ) from error
            finally:
                self.xp.cuda.get_current_stream().synchronize()
                free_retired_pools()

    def place_params(self, params: Snapshot) -> Mapping[str, Array]:
        if self._placed and self._placed() is params:  # `Params` makes a new snapshot after any change
            return self._copy
        self._placed = None  # in case the upload fails
        if changed := self._copy.stale_names(params):
            kept = {name: array for name, array in self._copy.items() if name not in changed}
            self._copy = _DeviceCopy({}, {})  # free the old arrays first
            self._copy = _DeviceCopy(kept | {name: self.xp.asarray(params[name]) for name in changed}, params)
        self._placed = weakref.ref(params)
        return self._copy

    def batch_size(self, params: Snapshot, values: float) -> int:
        return max(1, int(min(self._bytes // _BYTES_PER_VALUE, _MOST_BUDGET) // values))

    def are_finite(self, arrays: Sequence[Array]) -> bool:
        from nnlib.engines.gpu.tuned import many_arrays  # every import of nnlib loads this module

        return not arrays or many_arrays.are_finite(arrays)
