"""An optimizer's variables as Keras's containers hold them: as one list, or in a checkpoint by name."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from translator.common.errors import TranslationError
from translator.common.stored_arrays import StoredArray

if TYPE_CHECKING:  # protobuf is slow to import
    from translator.keras.files.checkpoint import CheckpointObject

_STEP_NAMES = ("iter", "_iterations")


@dataclass(frozen=True)
class ListedVariables:
    """Those of HDF5 and of a zip, in the order in which the optimizer made them."""

    arrays: Sequence[StoredArray]
    is_legacy: bool = False
    """They are from standalone Keras, or from tf.keras's optimizers before 2.11 and its legacy ones since."""

    @classmethod
    def from_classic(cls, arrays: Sequence[StoredArray]) -> "ListedVariables":
        # Keras 3's LossScaleOptimizer lists its own variables before those of the optimizer that it wraps.
        start = next((i + 1 for i, array in enumerate(arrays[:4]) if array.name.endswith("/dynamic_scale")), 0)
        is_legacy = not any(re.search(r"/iteration(_\d+)?(:0)?$", array.name) for array in arrays[:1])
        return cls(arrays[start:], is_legacy)


@dataclass(frozen=True)
class NamedVariables:
    """Those of a TensorFlow checkpoint."""

    step: StoredArray | None
    rate: StoredArray | None
    slots: Mapping[str, Sequence[StoredArray | None]]
    """By the slot's name, one for each of `weights`."""
    weights: Sequence[StoredArray | None] | None
    """None stands for the model's trainable weights."""
    is_legacy: bool
    is_nadam: bool
    """Nadam names its slots as Adam does, but also has a product of momenta."""


SavedOptimizer = ListedVariables | NamedVariables


def list_variables(nodes: "Sequence[CheckpointObject]", listing: int) -> list[StoredArray | None]:
    """Return the variables in a Python list, or nothing for any other object."""
    children = nodes[listing].children
    return [nodes[children[str(i)]].array for i in range(len(children)) if str(i) in children]


def read_from_checkpoint(nodes: "Sequence[CheckpointObject]", model: int) -> NamedVariables | None:
    """Read the model's own optimizer, or else the one beside it, as in tf.train.Checkpoint(model=m, optimizer=o)."""
    number = _find_optimizer(nodes, model)
    if number is None:
        return None
    optimizer = nodes[nodes[number].children.get("inner_optimizer", number)]
    children = optimizer.children

    def find_variable(*names: str) -> StoredArray | None:
        return next((nodes[children[name]].array for name in names if name in children), None)

    step = find_variable(*_STEP_NAMES)
    rate = find_variable("learning_rate", "_learning_rate")
    is_nadam = find_variable("momentum_cache", "_u_product") is not None
    if "iter" in children:  # a legacy optimizer, whose slots each name their weight
        by_name: dict[str, dict[int, StoredArray | None]] = defaultdict(dict)
        for weight, name, slot in optimizer.slot_variables:
            by_name[name][weight] = nodes[slot].array
        owners = list(dict.fromkeys(weight for weight, _, _ in optimizer.slot_variables))
        slots = {name: [by_weight.get(weight) for weight in owners] for name, by_weight in by_name.items()}
        weights = [nodes[weight].array for weight in owners]
        return NamedVariables(step, rate, slots, weights, is_legacy=True, is_nadam=is_nadam)
    lists = {name.lstrip("_"): list_variables(nodes, child) for name, child in children.items()}
    return NamedVariables(step, rate, lists, lists.get("trainable_variables"), is_legacy=False, is_nadam=is_nadam)


def _find_optimizer(nodes: "Sequence[CheckpointObject]", model: int) -> int | None:
    def is_optimizer(number: int) -> bool:
        return any(name in nodes[number].children for name in _STEP_NAMES)

    own = nodes[model].children.get("optimizer")
    if own is not None and is_optimizer(own):
        return own
    others = {number: name for name, number in nodes[0].children.items() if is_optimizer(number)}
    if len(others) > 1:
        raise TranslationError(
            f"it holds the optimizers {list(others.values())[:6]}, and it is not clear which is this model's. Save a "
            "checkpoint of the model with only its own"
        )
    return next(iter(others), None)
