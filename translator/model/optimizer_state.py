"""The state at which the source's optimizer stopped, in the layout and the terms of `nnlib`'s update rules."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nnlib.common import Array
from nnlib.graph import Param
from nnlib.training import RULES, Optimizer
from translator.common.errors import TranslationError

_NEVER_NEGATIVE = {
    "adadelta": (0, 1),
    "adagrad": (0,),
    "adam": (1, 2),
    "adamax": (1,),
    "ftrl": (0,),
    "nadam": (1,),
    "rmsprop": (0,),
}
"""The slots that hold squares or magnitudes."""


@dataclass(frozen=True)
class OptimizerState:
    optimizer: Optimizer
    step: int
    slots: Mapping[Param, tuple[Array, ...]]


def complete_slots(optimizer: Optimizer, param: Param, stored: Mapping[int, Array]) -> tuple[Array, ...]:
    """Return all of a parameter's slots, from those that the source keeps. Refuse values that the rule cannot reach."""
    for position, slot in stored.items():
        if not np.isfinite(slot).all():
            raise TranslationError(
                f"the optimizer's state for {param.name!r} is not finite, so the run had diverged or the file is "
                "damaged. Give an earlier one, or translate without the state"
            )
        if position in _NEVER_NEGATIVE.get(optimizer.kind, ()) and (slot < 0).any():
            raise TranslationError(
                f"the optimizer's state for {param.name!r} is negative where {optimizer.kind} keeps squares, so it is "
                "another optimizer's or is damaged. Give the file of this run, or translate without the state"
            )
    return tuple(stored.get(position, np.zeros((), "float32")) for position in range(RULES[optimizer.kind].slots))
