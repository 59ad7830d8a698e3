"""An embedding's step as TensorFlow takes it, where the gradient is a list of rows, one for each use."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from nnlib.common.arrays import Array, is_on_gpu, namespace
from nnlib.common.dispatch import tunable
from nnlib.layers.indices import TableLookup, recorded_lookups
from nnlib.reference.scattering import Targets, sum_by_index
from nnlib.training.choices import Optimizer
from nnlib.training.optimizer_step import Decay, update_param
from nnlib.training.optimizers import RULES, Gradient, Slots

SPARSE_STEPS = ("each_use", "summed", "used_rows")
"""After clipping, a row's uses are squared apart; or summed first; or summed, and some rules leave other rows alone."""
_ROUNDING = 1e-5
_CELLS_IN_CACHE = 2**14
"""NumPy takes a rule's many passes faster over so few cells than over all the used rows."""


@dataclass(frozen=True)
class RowGradients:
    rows: Array
    values: Array
    """The gradient of each use of a row."""

    @classmethod
    def join(cls, lookups: Sequence[TableLookup], batches: int) -> Self:
        xp = namespace(lookups[0].rows)
        values = xp.concatenate([lookup.gradients for lookup in lookups])
        return cls(xp.concatenate([lookup.rows for lookup in lookups]), values / batches if batches > 1 else values)

    def with_values(self, values: Array) -> Self:
        return replace(self, values=values)

    def sum_into(self, table: Array) -> Array:
        return sum_by_index(self.values, Targets(self.rows, len(table))).reshape(table.shape)


@contextlib.contextmanager
def recording_lookups(lookups: list[TableLookup] | None) -> Iterator[None]:
    token = recorded_lookups.set(lookups)
    try:
        yield
    finally:
        recorded_lookups.reset(token)


def find_uses(
    lookups: Sequence[TableLookup], table: Array, gradient: Array | None, batches: int
) -> RowGradients | None:
    """Return the terms of a table's mean gradient over `batches`, or None if anything but a lookup has added to it."""
    own = [lookup for lookup in lookups if lookup.table is table]
    if not own or gradient is None:
        return None
    if gradient is not own[0].dtable:
        total = sum(lookup.dtable for lookup in own) / batches
        if abs(total - gradient).max() > _ROUNDING * abs(gradient).max():
            return None
    return RowGradients.join(own, batches)


def differs_from_dense(mode: str, optimizer: Optimizer) -> bool:
    """Whether the rule, apart from clipping, takes another step than it would on the summed gradient."""
    if mode == "each_use":  # Keras 3 sums the uses when it scales them to a global norm
        return optimizer.kind not in ("sgd", "lion") and not optimizer.get("global_clip_norm")
    is_lazy = optimizer.kind in ("adadelta", "adamax", "nadam", "ftrl") or bool(optimizer.get("momentum"))
    return mode == "used_rows" and is_lazy


def decays_unused_slots(mode: str, kind: str) -> bool:
    """Whether the slots of the rows that a step has not used move as under a gradient of zero."""
    return mode == "each_use" or kind == "nadam"


def update_table(
    w: Array, uses: RowGradients, slots: Slots, mode: str, optimizer: Optimizer, rate: float, step: int, decay: Decay
) -> tuple[Array, Slots]:
    """Return the new table and the rule's new state."""
    targets = Targets(uses.rows, len(w))
    return update_rows(w, uses.values, targets, slots, mode, optimizer.kind, rate, step, decay, optimizer.own_options)


@tunable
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
) -> tuple[Array, Slots]:
    """Take the step for the gradients `uses` of the rows `targets`. Of `decay`, only the decoupled one may be set."""
    xp = namespace(w)
    if decays_unused_slots(mode, kind):
        new_w, new_slots = update_param(w, xp.zeros(w.shape, w.dtype), slots, kind, rate, step, decay, options)
    else:
        new_slots = tuple(xp.array(xp.broadcast_to(slot, w.shape)) for slot in slots)
    if mode == "used_rows":
        new_w = w * (1 - decay.decoupled)

    terms = {"value": uses}
    if mode == "each_use" and kind == "adamax":
        terms["summed_magnitudes"] = abs(uses)
    elif mode == "each_use":
        terms["summed_squares"] = uses * uses
    used, places = xp.unique(targets.indices, return_inverse=True)
    among_used = Targets(places.ravel(), len(used))
    sums = {name: sum_by_index(each, among_used).reshape(len(used), *w.shape[1:]) for name, each in terms.items()}

    count = len(used) if is_on_gpu(w) else math.ceil(_CELLS_IN_CACHE / w[0].size)
    for block in (slice(start, start + count) for start in range(0, len(used), count)):
        rows = used[block]
        gradient = Gradient(param=w[rows] * (1 - decay.decoupled), **{name: each[block] for name, each in sums.items()})
        old_parts = tuple(slot[rows] if slot.ndim else slot for slot in slots)
        change, new_parts = RULES[kind].function(gradient, old_parts, rate, step, **options)
        new_w[rows] = gradient.param - change
        for old, new, part in zip(slots, new_slots, new_parts, strict=True):
            if new is not old:  # a rule hands on the slots that it has no use for
                new[rows] = part
    return new_w, new_slots
