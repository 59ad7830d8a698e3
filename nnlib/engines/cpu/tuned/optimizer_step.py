"""One parameter's step in one pass."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.tuned.copying import contiguous
from nnlib.engines.cpu.tuned.pointwise import flat_split
from nnlib.training import optimizer_step as reference
from nnlib.training.optimizer_step import FUSED_RULES, Decay, fused_kernel_arguments
from nnlib.training.optimizers import Slots


@implements(reference.update_param, "cpu")
def update_param(
    w: Array, g: Array, slots: Slots, kind: str, rate: float, step: int, decay: Decay, options: Mapping[str, Any]
) -> Any:
    if kind not in FUSED_RULES:
        return NotImplemented
    rate, numbers, is_updated = fused_kernel_arguments(kind, rate, step, options)
    # A slot starts as a single zero, and the rule leaves it so if it has no use for it.
    old = [None if slot.ndim == 0 and not slot else slot for slot in slots]
    if any(a is not None and (a.shape, a.dtype) != (w.shape, w.dtype) for a in [g, *old]):
        return NotImplemented
    new_w = memory.empty(w.shape)
    new = [memory.empty(w.shape) if updates else None for updates in is_updated]
    inputs = [None if a is None else contiguous(a) for a in [w, g, *old]]
    unused = [None] * (3 - len(old))
    tasks, *sizes = flat_split(w.size)
    run(kind, tasks, *inputs, *unused, new_w, *new, *unused, rate, *decay, np.array(numbers, "float32"), *sizes)
    return new_w, tuple(before if after is None else after for before, after in zip(slots, new, strict=True))
