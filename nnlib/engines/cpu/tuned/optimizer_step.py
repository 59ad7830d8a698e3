"""One parameter's step in one pass."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnlib.common.arrays import Array
from nnlib.common.dispatch import implements
from nnlib.engines.cpu import memory
from nnlib.engines.cpu.library import run
from nnlib.engines.cpu.tuned.copying import contiguous_or_none
from nnlib.engines.cpu.tuned.pointwise import flat_split
from nnlib.engines.cpu.tuned.reductions import group_by_index
from nnlib.engines.cpu.tuned.tasks import ceil_div, split_into_tasks
from nnlib.reference.scattering import Targets
from nnlib.training import optimizer_step as reference
from nnlib.training import sparse_step
from nnlib.training.optimizer_step import FUSED_RULES, Decay, fused_kernel_arguments
from nnlib.training.optimizers import Slots

RULES_BY_USES = tuple(kind for kind in FUSED_RULES if kind not in ("sgd", "lion"))
"""SGD and Lion need no kernel for tables: they take the same step on the summed gradient."""


def _run_rule(name: str, tasks: int, w: Array, g: Array, slots: Slots, is_updated: list[bool], *arguments: Any) -> Any:
    # A slot starts as a single zero, and the rule leaves it so if it has no use for it.
    old = [None if slot.ndim == 0 and not slot else slot for slot in slots]
    if any(a is not None and (a.shape, a.dtype) != (w.shape, w.dtype) for a in old):
        return NotImplemented
    new_w = memory.empty(w.shape)
    new = [memory.empty(w.shape) if updates else None for updates in is_updated]
    inputs = map(contiguous_or_none, [w, g, *old])
    unused = [None] * (3 - len(old))
    run(name, tasks, *inputs, *unused, new_w, *new, *unused, *arguments)
    return new_w, tuple(before if after is None else after for before, after in zip(slots, new, strict=True))


@implements(reference.update_param, "cpu")
def update_param(
    w: Array, g: Array, slots: Slots, kind: str, rate: float, step: int, decay: Decay, options: Mapping[str, Any]
) -> Any:
    if kind not in FUSED_RULES or (g.shape, g.dtype) != (w.shape, w.dtype):
        return NotImplemented
    rate, numbers, is_updated = fused_kernel_arguments(kind, rate, step, options)
    tasks, *sizes = flat_split(w.size)
    return _run_rule(kind, tasks, w, g, slots, is_updated, rate, *decay, np.array(numbers, "float32"), *sizes)


@implements(sparse_step.update_rows, "cpu")
def update_rows(
    w: Array,
    uses: Array,
    targets: Targets,
    slots: Slots,
    mode: str,
    kind: str,
    rate: float,
    step: int,
    decay: Decay,
    options: Mapping[str, Any],
) -> Any:
    """Every row moves under "each_use", so one pass over the table sums each row's uses as it comes to them."""
    width = w[0].size
    if mode != "each_use" or kind not in RULES_BY_USES or uses.shape != (len(targets.indices), width):
        return NotImplemented
    rate, numbers, is_updated = fused_kernel_arguments(kind, rate, step, options)
    tasks, per_task = split_into_tasks(len(w), width * ceil_div(len(uses), len(w)))
    arguments = *group_by_index(targets), rate, decay.decoupled, np.array(numbers, "float32"), width, len(w), per_task
    return _run_rule(f"{kind}_by_uses", tasks, w, uses, slots, is_updated, *arguments)
