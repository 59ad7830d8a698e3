"""Affine warps in one pass."""

from collections.abc import Sequence
from typing import Any

from nnlib.common.arrays import Array
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import memory, recording
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.tuned.copying import contiguous
from nnlib.engines.cpu.tuned.tasks import split_into_tasks
from nnlib.reference import warping as reference

_LARGEST_COORDINATE = 2**22
"""The kernel turns coordinates into integers and back, which must be exact."""


@implements(reference.warp, "cpu")
def warp(images: Array, transforms: Array, size: Sequence[int], nearest: bool, fill_mode: str, fill: float) -> Any:
    recording.refuse()  # what follows reads the transforms
    if transforms[:, 6:].any() or not abs(transforms).max() < _LARGEST_COORDINATE / (sum(size) + 1):
        return NotImplemented
    count, height, width, channels = images.shape
    y = memory.empty((count, *size, channels))
    lines = count * size[0]
    tasks, per_task = split_into_tasks(lines, size[1] * channels)
    options = int(nearest), reference.FILL_MODES.index(fill_mode), float(fill)
    sizes = height, width, channels, *size, lines, per_task
    run("affine_warp", tasks, contiguous(images), transforms.copy(), y, *options, *sizes)
    return y
