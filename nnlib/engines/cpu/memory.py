"""Arrays for the kernels' results, on memory that is used again as soon as the last view of it is gone.

Fresh memory costs a page fault every few kilobytes, which takes longer than most layers' arithmetic.
"""

import collections
import contextlib
import functools
import math
import mmap
import weakref

import numpy as np
from numpy import ndarray

from nnlib.common.arrays import Array, Shape

FLOAT32 = np.dtype("float32")

_SMALL = 2**12
_HUGE_PAGE = 2**21
_IDLE_LIMIT = 2**28
"""Or half as much again as was ever in use at once: the next training step wants all of that back."""

_idle: collections.defaultdict[int, list[mmap.mmap]] = collections.defaultdict(list)
_Loans = dict[int, tuple[object, mmap.mmap, list[mmap.mmap]]]
_lent: _Loans = {}
_mapped = _most_lent = 0


@functools.lru_cache(1024)
def _block_size(shape: Shape) -> int:
    """Round up by at most a 32nd, so that like arrays share blocks. Return 0 for one that NumPy allocates as fast."""
    size = 4 * math.prod(shape)
    if size < _SMALL:
        return 0
    grain = 1 << (size.bit_length() - 6)
    return -(-size // grain) * grain


def empty(shape: Shape) -> Array:
    """Return an uninitialised float32 array."""
    if not (size := _block_size(shape)):
        return np.empty(shape, FLOAT32)
    shelf = _idle[size]
    try:
        block = shelf.pop()
    except IndexError:
        block = _fresh(size)
    # Every view of this array has it as its base, so it outlives them all.
    array = ndarray(shape, FLOAT32, block)
    watch = weakref.ref(array, _give_back)
    _lent[id(watch)] = watch, block, shelf
    return array


def _give_back(watch: weakref.ref[Array], lent: _Loans = _lent) -> None:
    _, block, shelf = lent.pop(id(watch))  # the global is gone at shutdown
    shelf.append(block)


def _fresh(size: int) -> mmap.mmap:
    global _mapped, _most_lent
    idle = sum(size * len(shelf) for size, shelf in _idle.copy().items())
    _most_lent = max(_most_lent, _mapped - idle + size)
    if idle > max(_IDLE_LIMIT, 1.5 * _most_lent):
        release()
    try:
        block = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(f"cannot allocate {size / 2**30:.1f} GiB for a layer's result") from error
    if size >= _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # a kernel without transparent huge pages refuses the hint
            block.madvise(mmap.MADV_HUGEPAGE)
    _mapped += size
    return block


def release() -> None:
    """Hand the idle memory back to the system."""
    global _mapped, _most_lent
    for shelf in _idle.copy().values():
        shelf.clear()
    _mapped, _most_lent = sum(len(block) for _, block, _ in _lent.copy().values()), 0
