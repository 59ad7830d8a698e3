"""One parameter's step under any rule of `nnlib.training.optimizers`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nnlib.arrays import Array, namespace
from nnlib.dispatch import tunable
from nnlib.training.optimizers import RULES, Slots


class Decay(NamedTuple):
    by_value: float = 0.0
    by_sign: float = 0.0
    shrinkage: float = 0.0
    """The share of the parameter that is taken off apart from the rule. The others join the gradient."""


def decayed(g: Array, w: Array, decay: Decay) -> Array:
    g = g + decay.by_sign * namespace(w).sign(w) if decay.by_sign else g
    return g + decay.by_value * w if decay.by_value else g


@tunable
def stepped(
    w: Array, g: Array, slots: Slots, kind: str, rate: float, step: int, decay: Decay, options: Mapping[str, Any]
) -> tuple[Array, Slots]:
    """Return the new parameter and the rule's new state."""
    change, slots = RULES[kind].function(decayed(g, w, decay), slots, rate, step, **options)
    return namespace(w).asarray((w - w * decay.shrinkage if decay.shrinkage else w) - change), slots
