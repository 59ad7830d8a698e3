"""What the twins share: checking shapes, describing windows, and making room for a result."""

import functools
import itertools
import math
from collections.abc import Sequence

from nnlib.common.arrays import Array, namespace
from nnlib.common.geometry import Sweep

AXES = 3
_POINT = Sweep(size=1, window=1, stride=1, dilation=1, before=0, after=0, count=1)


def empty(like: Array, shape: Sequence[int], dtype: str | None = None) -> Array:
    return namespace(like).empty(tuple(shape), dtype or like.dtype)


class Windows:
    """`windows` makes one."""

    def __init__(self, sweeps: tuple[Sweep, ...]) -> None:
        self.sizes, self.counts = tuple(s.size for s in sweeps), tuple(s.count for s in sweeps)
        self.extents = tuple(s.window for s in sweeps)
        self.positions, self.taps = math.prod(self.counts), math.prod(self.extents)
        self.struct = tuple(itertools.chain(*[_POINT] * (AXES - len(sweeps)), *sweeps))
        self.are_pixels = all((s.window, s.stride, s.before, s.count) == (1, 1, 0, s.size) for s in sweeps)

    def take(self, x: Array) -> bool:
        return self._suit(x, self.sizes)

    def give(self, y: Array) -> bool:
        return self._suit(y, self.counts)

    def _suit(self, array: Array, spatial: tuple[int, ...]) -> bool:
        # A tap's number is stored as an int.
        return 2 <= array.ndim <= AXES + 2 and array.shape[1:-1] == spatial and self.taps < 2**31


@functools.lru_cache(1024)
def _windows(sweeps: tuple[Sweep, ...]) -> Windows:
    return Windows(sweeps)


def windows(sweeps: Sequence[Sweep]) -> Windows:
    return _windows(tuple(sweeps))
