"""What the tuned kernels share: checking shapes, describing windows, and making room for a result."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

from nnlib.common.arrays import Array, namespace
from nnlib.common.geometry import Sweep

AXES = 3
_POINT = Sweep(size=1, window=1, stride=1, dilation=1, before=0, after=0, count=1)


def empty(like: Array, shape: Sequence[int], dtype: str | None = None) -> Array:
    return namespace(like).empty(tuple(shape), dtype or like.dtype)


def count_multiprocessors(like: Any) -> int:
    return _count_multiprocessors(namespace(like), like.device.id)


@functools.cache
def _count_multiprocessors(xp: Any, device: int) -> int:
    return xp.cuda.Device(device).attributes["MultiProcessorCount"]


class Windows:
    """Sliding windows as the kernels take them. `struct` holds the fields of the CUDA struct of this name."""

    def __init__(self, sweeps: tuple[Sweep, ...]) -> None:
        self.sweeps = sweeps
        self.sizes = tuple(s.size for s in sweeps)
        self.counts = tuple(s.count for s in sweeps)
        self.extents = tuple(s.window for s in sweeps)
        self.positions = math.prod(self.counts)
        self.taps = math.prod(self.extents)
        self.struct = tuple(itertools.chain(*[_POINT] * (AXES - len(sweeps)), *sweeps))
        self.is_pointwise = all((s.window, s.stride, s.before, s.count) == (1, 1, 0, s.size) for s in sweeps)

    @functools.cached_property
    def mirrored(self) -> "Windows | None":
        """The windows over dy that give dx, if there is no stride. Their padding may be negative."""
        if any(s.stride > 1 for s in self.sweeps):
            return None
        reaches = ((s, (s.window - 1) * s.dilation) for s in self.sweeps)
        return describe_windows(
            [
                s._replace(size=s.count, before=reach - s.before, after=reach - s.after, count=s.size)
                for s, reach in reaches
            ]
        )

    def fit_input(self, x: Array) -> bool:
        return self._fit(x, self.sizes)

    def fit_output(self, y: Array) -> bool:
        return self._fit(y, self.counts)

    def _fit(self, array: Array, spatial: tuple[int, ...]) -> bool:
        # A tap's number is stored as an int.
        return 2 <= array.ndim <= AXES + 2 and array.shape[1:-1] == spatial and self.taps < 2**31


@functools.lru_cache(1024)
def _cached_windows(sweeps: tuple[Sweep, ...]) -> Windows:
    return Windows(sweeps)


def describe_windows(sweeps: Sequence[Sweep]) -> Windows:
    return _cached_windows(tuple(sweeps))
