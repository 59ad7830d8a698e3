"""Finds each weight's slots among a saved optimizer's variables, and says what they are in `nnlib`'s terms."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nnlib.common import Array
from nnlib.training import Optimizer
from translator.common.errors import TranslationError
from translator.common.stored_arrays import StoredArray
from translator.keras.files.saved_optimizer import ListedVariables, NamedVariables

LEAVE_OUT = "leave out --optimizer-state"
_SAME_SETTINGS = (
    f"Give a file that was saved with the optimizer and the trainable flags that trained it, or {LEAVE_OUT}"
)
_MOST_COUNTERS = 3
"""Before the slots come the step, and perhaps the rate and Nadam's product of momenta, which follows from the step."""


@dataclass(frozen=True)
class _KerasSlot:
    position: int
    """Among the slots of `nnlib`'s rule."""
    legacy_name: str
    name: str
    option: str | None = None
    """It counts only if this is set."""
    is_paired: bool = False
    """Today's optimizers make it together with the slot before, weight by weight."""


_SLOTS = {  # in the order in which Keras makes them
    "sgd": [_KerasSlot(0, "momentum", "momentums", "momentum")],
    "adagrad": [_KerasSlot(0, "accumulator", "accumulators")],
    "rmsprop": [
        _KerasSlot(0, "rms", "velocities"),
        _KerasSlot(2, "momentum", "momentums", "momentum"),
        _KerasSlot(1, "mg", "average_gradients", "centered"),
    ],
    "adadelta": [
        _KerasSlot(0, "accum_grad", "accumulated_grads"),
        _KerasSlot(1, "accum_var", "accumulated_delta_vars", is_paired=True),
    ],
    "adam": [
        _KerasSlot(0, "m", "momentums"),
        _KerasSlot(1, "v", "velocities", is_paired=True),
        _KerasSlot(2, "vhat", "velocity_hats", "amsgrad"),
    ],
    "adamax": [_KerasSlot(0, "m", "m"), _KerasSlot(1, "v", "u", is_paired=True)],
    "nadam": [_KerasSlot(0, "m", "momentums"), _KerasSlot(1, "v", "velocities", is_paired=True)],
    "lion": [_KerasSlot(0, "m", "momentums")],
    "ftrl": [_KerasSlot(0, "accumulator", "accumulators"), _KerasSlot(1, "linear", "linears", is_paired=True)],
}


@dataclass(frozen=True)
class MatchedSlots:
    step: StoredArray | None
    rate: StoredArray | None
    by_weight: Mapping[StoredArray, Mapping[int, StoredArray]]
    """Each weight's slots, by their positions in `nnlib`'s rule."""


def _slots_in_use(optimizer: Optimizer) -> list[_KerasSlot]:
    return [slot for slot in _SLOTS[optimizer.kind] if not slot.option or optimizer.get(slot.option)]


def has_slots(optimizer: Optimizer) -> bool:
    return bool(_slots_in_use(optimizer))


def convert_to_nnlib(optimizer: Optimizer, slots: tuple[Array, ...]) -> tuple[Array, ...]:
    """Keras adds SGD's velocity where `nnlib` subtracts it, and starts its accumulators above zero."""
    first = -slots[0] if optimizer.kind == "sgd" else slots[0] - (optimizer.get("initial_accumulator") or 0)
    return first, *slots[1:]


def match_named(saved: NamedVariables, optimizer: Optimizer, weights: Sequence[StoredArray | None]) -> MatchedSlots:
    def name_of(slot: _KerasSlot) -> str:
        return slot.legacy_name if saved.is_legacy else slot.name

    present = {name_of(slot) for slots in _SLOTS.values() for slot in slots if saved.slots.get(name_of(slot))}
    foreign = present - set(map(name_of, _SLOTS[optimizer.kind]))
    if foreign or (present and saved.is_nadam != (optimizer.kind == "nadam")):
        raise TranslationError(
            f"its optimizer, with the slots {sorted(present)}, is not the model's {optimizer.kind}. {_SAME_SETTINGS}"
        )
    by_weight: dict[StoredArray, dict[int, StoredArray]] = {weight: {} for weight in weights if weight}
    for slot in _slots_in_use(optimizer):
        arrays = saved.slots.get(name_of(slot), ())
        if len(arrays) != len(weights) or not arrays:
            raise TranslationError(
                f"{optimizer.kind} keeps {name_of(slot)!r} for each of {len(weights)} trainable weights, but the "
                f"checkpoint has {len(arrays)}. {_SAME_SETTINGS}"
            )
        for weight, array in zip(weights, arrays, strict=True):
            if not weight or not array or array.shape != weight.shape:
                raise TranslationError(f"the optimizer's slots do not have the weights' shapes. {_SAME_SETTINGS}")
            by_weight[weight][slot.position] = array
    return MatchedSlots(saved.step, saved.rate, by_weight)


def match_listed(
    saved: ListedVariables, optimizer: Optimizer, weights: Sequence[StoredArray], lists_rate: bool
) -> MatchedSlots:
    """Pair by position, as Keras does. `lists_rate` says that the learning rate comes after the step."""
    order = _order_slots(optimizer, weights, saved.is_legacy)
    for counters, slots in _list_readings(saved, optimizer, len(order), len(weights)):
        if all(array.shape == weight.shape for (weight, _), array in zip(order, slots, strict=True)):
            by_weight: dict[StoredArray, dict[int, StoredArray]] = {weight: {} for weight in weights}
            for (weight, position), array in zip(order, slots, strict=True):
                by_weight[weight][position] = array
            rate = counters[1] if lists_rate and len(counters) > 1 else None
            return MatchedSlots(counters[0] if counters else None, rate, by_weight)
    raise TranslationError(
        f"its {len(saved.arrays)} arrays of the optimizer do not fit the {len(order)} that {optimizer.kind} keeps for "
        f"{len(weights)} trainable weights, in number or in shape. {_SAME_SETTINGS}"
    )


def _order_slots(
    optimizer: Optimizer, weights: Sequence[StoredArray], is_legacy: bool
) -> list[tuple[StoredArray, int]]:
    """List the weight and the position of each slot, in the order of the file."""
    pairs_slots = not is_legacy or optimizer.kind == "ftrl"
    groups: list[list[int]] = []
    for slot in _slots_in_use(optimizer):
        if slot.is_paired and pairs_slots:
            groups[-1].append(slot.position)
        else:
            groups.append([slot.position])
    return [(weight, position) for group in groups for weight in weights for position in group]


def _list_readings(
    saved: ListedVariables, optimizer: Optimizer, slot_count: int, weight_count: int
) -> list[tuple[Sequence[StoredArray], Sequence[StoredArray]]]:
    """Return the ways to cut the list into counters and slots, in which what is left over holds no slot."""
    arrays = saved.arrays
    if not slot_count:  # plain SGD, for which some versions keep velocities all the same
        return [([array for array in arrays[:2] if not array.shape], [])]
    leftovers = [0]
    if optimizer.kind == "nadam" and not saved.is_legacy:
        leftovers.append(1)  # later versions of Keras 3 make the product of momenta last
    if optimizer.kind == "adam" and saved.is_legacy:
        leftovers.append(weight_count)  # standalone Keras has a placeholder for each of AMSGrad's slots
    readings = []
    for stop in (len(arrays) - count for count in leftovers):
        start = stop - slot_count
        are_counters = 0 <= start <= _MOST_COUNTERS and not any(array.shape for array in arrays[:start])
        if are_counters and all(array.shape in ((), (1,)) for array in arrays[stop:]):
            readings.append((arrays[:start], arrays[start:stop]))
    return readings


def check_names(matched: MatchedSlots, names: Mapping[StoredArray, str]) -> None:
    """Refuse a slot that is named after another weight than its position says. `names` has those of all weights."""
    words = {weight: _as_words(name) for weight, name in names.items()}
    for weight, slots in matched.by_weight.items():
        for slot in slots.values():
            name = _as_words(slot.name)
            if weight not in words or words[weight] in name:
                continue
            if other := next((each for each, word in words.items() if word in name), None):
                raise TranslationError(
                    f"the optimizer has a slot of {names[other]!r} where that of {names[weight]!r} belongs. "
                    f"{_SAME_SETTINGS}"
                )


def _as_words(name: str) -> str:
    """Keras 3 names a slot after its weight with underscores for the slashes."""
    return f"_{re.sub('[/_]+', '_', name.removesuffix(':0'))}_"
