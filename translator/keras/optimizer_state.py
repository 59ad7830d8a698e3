"""Imports the state of a Keras file's optimizer: finds each weight's slots, and rearranges them as the weight was."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnlib.common import Array
from nnlib.graph import Param
from nnlib.training import Optimizer
from translator.common.errors import TranslationError
from translator.common.floats import shortest_decimal
from translator.common.stored_arrays import StoredArray
from translator.keras.config.network import KerasLayer, Network
from translator.keras.files import slot_layouts
from translator.keras.files.budget import Budget
from translator.keras.files.container import KerasFile
from translator.keras.files.saved_optimizer import ListedVariables, NamedVariables, SavedOptimizer
from translator.keras.files.slot_layouts import LEAVE_OUT, MatchedSlots
from translator.keras.graph_lowering import GraphLowering
from translator.keras.training.optimizer import find_optimizer_entry, read_optimizer
from translator.keras.training.setup import find_frozen_layers
from translator.model.core import Model
from translator.model.optimizer_state import OptimizerState, complete_slots
from translator.model.param_origins import ParamOrigin, join_flat

_FIRST_UNSORTED = (2, 0, 6)
"""Earlier versions sort the trainable weights by name before the optimizer sees them."""


def import_optimizer_state(
    model: Model, file: KerasFile, weights: KerasFile, network: Network, lowering: GraphLowering
) -> None:
    """Give the model the state that was saved with `weights`. `file` has the compile settings."""
    assert model.objective
    saved = _find_saved(weights)
    optimizer = model.objective.setup.optimizer
    if optimizer is None:
        reason = model.objective.setup.unsupported.get("optimizer", "The model's file has no compile settings")
        raise TranslationError(
            f"{reason}, so there is no optimizer to take the state. Give a model with one, or {LEAVE_OUT}"
        )
    if weights is not file:
        model.notes += _check_same_optimizer(optimizer, weights, lowering)
    if adapted := [layer.name for layer in network.leaves() if layer.config.get("lora_rank")]:
        raise TranslationError(
            f"the LoRA adapters of layer {adapted[0]!r} are merged into its kernel, which their state does not fit. "
            f"To train on, {LEAVE_OUT}"
        )
    matched = _match_slots(saved, optimizer, _TrainableWeights(weights, network, lowering))
    arrays = [array for slots in matched.by_weight.values() for array in slots.values()]
    Budget(weights.size).spend_on_stored([*arrays, *filter(None, [matched.step, matched.rate])])

    rate = _read_rate(matched.rate) if matched.rate else None
    if rate is not None and rate != _as_float32(optimizer.get("learning_rate")):
        model.notes.append(f"The learning rate is {rate:g}, as saved with the optimizer's state")
        optimizer = optimizer.changed(learning_rate=rate)
        model.objective = replace(model.objective, setup=replace(model.objective.setup, optimizer=optimizer))
    if matched.step is None and optimizer.get("schedule"):
        model.warnings.append("The file has no count of steps, so the rate's decay starts anew, as it would in Keras")
    slots = {}
    if arrays:
        for param in dict.fromkeys([*model.params, *lowering.origins]):
            if param.learned and (own := _convert_slots(param, lowering.origins.get(param), matched, optimizer)):
                slots[param] = own
    model.optimizer_state = OptimizerState(optimizer, _read_step(matched.step), slots)


def _find_saved(weights: KerasFile) -> SavedOptimizer:
    if weights.manifest:
        raise TranslationError(
            f"the optimizer's state is not read from TensorFlow.js's files. Give Keras's, or {LEAVE_OUT}"
        )
    saved = (weights.optimizer_store or weights.store).find_optimizer()
    if saved is None:
        raise TranslationError(
            "it holds no optimizer's state. Save the model after training with model.save and include_optimizer, in "
            f"tf.keras with a legacy optimizer not as .keras, or {LEAVE_OUT}"
        )
    return saved


def _check_same_optimizer(optimizer: Optimizer, weights: KerasFile, lowering: GraphLowering) -> list[str]:
    """Refuse weights from a run with another optimizer. Return a note if their file does not say."""
    entry = find_optimizer_entry(weights.compiled)
    if not entry:
        return [f"The weights' file has no compile settings, so its state is taken to be that of {optimizer.kind}"]
    other = read_optimizer(entry, lowering.era, {}, [])
    if (other.kind, other.own_options) != (optimizer.kind, optimizer.own_options):
        raise TranslationError(
            f"its state is that of {other}, but the model has {optimizer}. Translate this file itself, or {LEAVE_OUT}"
        )
    return []


@dataclass(frozen=True)
class _TrainableWeights:
    """Works out Keras's `model.trainable_weights`, by whose order most files pair the slots with the weights."""

    file: KerasFile
    network: Network
    lowering: GraphLowering

    @property
    def names(self) -> Mapping[StoredArray, str]:
        return self.file.store.weight_names

    def in_order(self) -> Sequence[StoredArray]:
        era = self.lowering.era
        arrays = self.file.store.list_trainable()
        if arrays is None:
            frozen = set(find_frozen_layers(self.network, not self.network.trainable, era))
            layers = [layer for layer in dict.fromkeys(self.network.leaves()) if layer not in frozen]
            arrays = [array for layer in layers for array in self._of_layer(layer)]
        if era.version >= _FIRST_UNSORTED:
            return arrays
        if any(self.names.get(array, "param_").startswith("param_") for array in arrays):
            raise TranslationError(
                f"{era.label} orders the optimizer's state by the weights' names, which are not known here. "
                f"To train on, {LEAVE_OUT}"
            )
        return sorted(arrays, key=self.names.__getitem__)

    def _of_layer(self, layer: KerasLayer) -> list[StoredArray]:
        stored = self.lowering.stored.get(layer, [])
        prepared = self.lowering.prepared.get(layer)
        if prepared and not prepared.binds_arrays:
            pairs = zip(prepared.slots, stored, strict=False)
            return [array for slot, array in pairs if slot.learned and not slot.frozen]
        # A plug-in's layer has no config that lists its arrays. Those train that have become learned parameters.
        params = self.lowering.layers[layer].params.values() if layer in self.lowering.layers else ()
        learned = {array for param in params if param.learned for array in self.lowering.origins[param].arrays}
        arrays = [array for array in stored if array in learned]
        return arrays if self.file.store.is_classic else self._check_order_known(layer, arrays)

    def _check_order_known(self, layer: KerasLayer, arrays: list[StoredArray]) -> list[StoredArray]:
        """Only HDF5 keeps the order of a custom layer's sub-layers."""
        if layer.is_opaque and len({self.file.store.path_within(layer, x).rpartition("/")[0] for x in arrays}) > 1:
            raise TranslationError(
                f"this format does not keep the order of the sub-layers in {layer.name!r}, which the optimizer's state "
                f"follows. Save the model as .h5, use --custom-objects, or {LEAVE_OUT}"
            )
        return arrays


def _match_slots(saved: SavedOptimizer, optimizer: Optimizer, trainable: _TrainableWeights) -> MatchedSlots:
    has_slots = slot_layouts.has_slots(optimizer)
    if has_slots and _is_unbuilt(saved):
        raise TranslationError(
            "its optimizer had taken no step since it was made or loaded, so it holds no state. Save the model after "
            f"training, or {LEAVE_OUT}"
        )
    if isinstance(saved, NamedVariables):
        weights = (saved.weights or trainable.in_order()) if has_slots else []
        return slot_layouts.match_named(saved, optimizer, weights)
    lists_rate = trainable.lowering.era.version >= (3,) and not optimizer.get("schedule")
    matched = slot_layouts.match_listed(saved, optimizer, trainable.in_order() if has_slots else [], lists_rate)
    if not trainable.lowering.era.standalone:  # whose slots have meaningless names
        slot_layouts.check_names(matched, trainable.names)
    return matched


def _is_unbuilt(saved: SavedOptimizer) -> bool:
    if isinstance(saved, ListedVariables):
        return len(saved.arrays) <= 2 and not any(array.shape for array in saved.arrays)
    return not any(arrays for name, arrays in saved.slots.items() if name != "variables")


def _convert_slots(
    param: Param, origin: ParamOrigin | None, matched: MatchedSlots, optimizer: Optimizer
) -> tuple[Array, ...]:
    """Return a parameter's slots, or none if the source did not train it."""
    parts = [matched.by_weight[array] for array in origin.arrays if array in matched.by_weight] if origin else []
    if origin and not parts:
        return ()
    positions = origin.find_positions(param.value) if origin and len(parts) == len(origin.arrays) else None
    if positions is None:
        raise TranslationError(
            f"the parameter {param.name!r} is more than a rearrangement of the stored weights, so their state does not "
            f"fit it. To train on, {LEAVE_OUT}"
        )
    stored = {slot: join_flat([part[slot].read() for part in parts])[positions] for slot in parts[0]}
    return slot_layouts.convert_to_nnlib(optimizer, complete_slots(optimizer, param, stored))


def _read_number(array: StoredArray, what: str) -> float:
    values = array.read_exact() if not array.shape else None
    if values is None or values.dtype.kind not in "fiu" or not 0 <= values < 2**53:
        raise TranslationError(f"the optimizer's {what} is damaged. Save the model again, or {LEAVE_OUT}")
    return float(values)


def _read_step(array: StoredArray | None) -> int:
    return 0 if array is None else int(_read_number(array, "count of steps"))


def _as_float32(rate: float) -> float:
    return shortest_decimal("the learning rate", float(np.float32(rate)))


def _read_rate(array: StoredArray) -> float:
    return _as_float32(_read_number(array, "learning rate"))
