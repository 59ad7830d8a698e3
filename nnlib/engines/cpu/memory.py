"""A memory pool for the kernels' results. A block is reused as soon as the last view of it is gone.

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

from nnlib.common.arrays import Array, ArrayShape
from nnlib.common.dtypes import FLOAT32
from nnlib.engines.cpu import recording

_SMALL = 2**12
_HUGE_PAGE = 2**21
_IDLE_LIMIT = 2**28
"""The idle bytes that are kept, or 1.5 times the peak in use if that is more: the next training step needs them."""

_idle: collections.defaultdict[int, list[mmap.mmap]] = collections.defaultdict(list)
_BlocksInUse = dict[int, tuple[object, mmap.mmap, list[mmap.mmap]]]
_in_use: _BlocksInUse = {}
_mapped = _peak_in_use = 0


@functools.lru_cache(1024)
def _block_size(shape: ArrayShape) -> int:
    """Round up by at most a 32nd, so that like arrays share blocks. Return 0 for one that NumPy allocates as fast."""
    size = 4 * math.prod(shape)
    if size < _SMALL:
        return 0
    grain = 1 << (size.bit_length() - 6)
    return -(-size // grain) * grain


def empty(shape: ArrayShape) -> Array:
    """Return an uninitialised float32 array."""
    size = _block_size(shape)
    array = _take_block(shape, size) if size else np.empty(shape, FLOAT32)
    if recorder := recording.active.get():
        recorder.note_allocation(array)
    return array


def _take_block(shape: ArrayShape, size: int) -> Array:
    free_list = _idle[size]
    try:
        block = free_list.pop()
    except IndexError:
        block = _map_block(size)
    # Every view of this array has it as its base, so it outlives them all.
    array = ndarray(shape, FLOAT32, block)
    finalizer = weakref.ref(array, _recycle_block)
    _in_use[id(finalizer)] = finalizer, block, free_list
    return array


def _recycle_block(finalizer: weakref.ref[Array], in_use: _BlocksInUse = _in_use) -> None:
    _, block, free_list = in_use.pop(id(finalizer))  # the global is gone at shutdown
    free_list.append(block)


def _map_block(size: int) -> mmap.mmap:
    """Map a new block, after releasing the idle ones if they are too many."""
    global _mapped, _peak_in_use
    idle = sum(size * len(free_list) for size, free_list in _idle.copy().items())
    _peak_in_use = max(_peak_in_use, _mapped - idle + size)
    if idle > max(_IDLE_LIMIT, 1.5 * _peak_in_use):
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
    global _mapped, _peak_in_use
    for free_list in _idle.copy().values():
        free_list.clear()
    _mapped = sum(len(block) for _, block, _ in _in_use.copy().values())
    _peak_in_use = 0
