"""One parameter's step in one pass."""

from collections.abc import Mapping
from typing import Any

from nnlib.common.arrays import Array, namespace
from nnlib.common.dispatch import implements
from nnlib.engines.gpu.launch import launch
from nnlib.engines.gpu.tuned.shapes import empty
from nnlib.training import optimizer_step as reference
from nnlib.training.optimizer_step import Decay, fused_kernel_arguments
from nnlib.training.optimizers import Slots


@implements(reference.update_param, "gpu")
def update_param(
    w: Array, g: Array, slots: Slots, kind: str, rate: float, step: int, decay: Decay, options: Mapping[str, Any]
) -> Any:
    if g.shape != w.shape or any(slot.shape not in (w.shape, ()) or slot.dtype != w.dtype for slot in slots):
        return NotImplemented
    xp, (rate, numbers, moved) = namespace(w), fused_kernel_arguments(kind, rate, step, options)
    # A slot starts as a single zero.
    old = [
        None if not moves else slot if slot.shape == w.shape else xp.broadcast_to(slot, w.shape)
        for slot, moves in zip(slots, moved, strict=True)
    ]
    new_w, new = empty(w, w.shape), [empty(w, w.shape) if moves else None for moves in moved]
    launch(kind, w.size, w.size, w, g, new_w, (rate, *decay), *old, *new, *numbers)
    return new_w, tuple(before if after is None else after for before, after in zip(slots, new, strict=True))
