"""Arrays for the kernels' results, on memory that is used again as soon as the last view of it is gone.

Fresh memory costs a page fault every few kilobytes, which takes longer than most layers' arithmetic.
"""

import collections
import math
import mmap
import weakref

import numpy as np

from nnlib.arrays import Array

FLOAT32 = np.dtype("float32")

_SMALL = 2**12
_HUGE_PAGE = 2**21
_IDLE_LIMIT = 2**28
"""Or half as much again as was ever in use at once: the next training step wants all of that back."""

_idle: collections.defaultdict[int, list[mmap.mmap]] = collections.defaultdict(list)
_Loans = dict[int, tuple[object, mmap.mmap, list[mmap.mmap]]]
_lent: _Loans = {}
_most_lent = 0


def empty(shape: tuple[int, ...]) -> Array:
    """Return an uninitialised float32 array."""
    size = 4 * math.prod(shape)
    if size < _SMALL:
        return np.empty(shape, FLOAT32)
    grain = 1 << (size.bit_length() - 6)
    size = -(-size // grain) * grain
    shelf = _idle[size]
    try:
        block = shelf.pop()
    except IndexError:
        block = _fresh(size)
    # Every view of this array has it as its base, so it outlives them all.
    array = np.ndarray(shape, FLOAT32, block)
    watch = weakref.ref(array, _give_back)
    _lent[id(watch)] = watch, block, shelf
    return array


def _give_back(watch: weakref.ref[Array], lent: _Loans = _lent) -> None:
    _, block, shelf = lent.pop(id(watch))  # the global is gone at shutdown
    shelf.append(block)


def _fresh(size: int) -> mmap.mmap:
    global _most_lent
    _most_lent = max(_most_lent, size + sum(len(block) for _, block, _ in _lent.copy().values()))
    if sum(size * len(shelf) for size, shelf in _idle.copy().items()) > max(_IDLE_LIMIT, 1.5 * _most_lent):
        release()
    try:
        block = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(f"cannot allocate {size / 2**30:.1f} GiB for a layer's result") from error
    if size >= _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        block.madvise(mmap.MADV_HUGEPAGE)
    return block


def release() -> None:
    """Hand the idle memory back to the system."""
    global _most_lent
    _most_lent = 0
    for shelf in _idle.copy().values():
        shelf.clear()
