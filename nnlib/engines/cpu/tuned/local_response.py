"""Local response normalisation in one pass."""

from typing import Any

from nnlib.common.arrays import Array
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.limits import MAX_RESPONSE_WIDTH
from nnlib.engines.cpu.tuned.copying import contiguous
from nnlib.engines.cpu.tuned.tasks import split_into_tasks
from nnlib.reference import local_response as reference


@implements(reference.normalize, "cpu")
def normalize(x: Array, size: int, alpha: float, beta: float, k: float, within_channel: bool) -> Any:
    rows, channels = x.size // x.shape[-1], x.shape[-1]
    if within_channel or beta != 0.75 or size not in range(1, MAX_RESPONSE_WIDTH - channels, 2):
        return NotImplemented
    y = memory.empty(x.shape)
    tasks, per_task = split_into_tasks(rows, channels)
    run("normalize_response", tasks, contiguous(x), y, size, alpha / size, k, rows, channels, per_task)
    return y
