"""One parameter's step in one pass."""

from collections.abc import Mapping
from typing import Any

from nnlib.common.arrays import Array, namespace
from nnlib.common.dispatch import implements
from nnlib.engines.gpu.launch import launch
from nnlib.engines.gpu.tuned.shapes import empty
from nnlib.training import optimizer_step as reference
from nnlib.training.optimizer_step import FUSED_RULES, Decay, fused_kernel_arguments
from nnlib.training.optimizers import Slots


@implements(reference.update_param, "gpu")
def update_param(
    w: Array, g: Array, slots: Slots, kind: str, rate: float, step: int, decay: Decay, options: Mapping[str, Any]
) -> Any:
    if kind not in FUSED_RULES:
        return NotImplemented
    if g.shape != w.shape or any(slot.shape not in (w.shape, ()) or slot.dtype != w.dtype for slot in slots):
        return NotImplemented
    xp = namespace(w)
    rate, numbers, is_updated = fused_kernel_arguments(kind, rate, step, options)
    # A slot starts as a single zero.
    full_slots = (slot if slot.shape == w.shape else xp.broadcast_to(slot, w.shape) for slot in slots)
    old = [slot if updates else None for slot, updates in zip(full_slots, is_updated, strict=True)]
    new_w = empty(w, w.shape)
    new = [empty(w, w.shape) if updates else None for updates in is_updated]
    launch(kind, w.size, w.size, w, g, new_w, (rate, *decay), *old, *new, *numbers)
    return new_w, tuple(before if after is None else after for before, after in zip(slots, new, strict=True))
