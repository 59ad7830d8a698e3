"""Reads the states that a SavedModel's stateful layers had when it was saved. Loading it restores them."""

from collections.abc import Iterator, Mapping

import numpy as np

from translator.common.errors import TranslationError
from translator.common.stored_arrays import StoredArray
from translator.keras.config.network import KerasLayer
from translator.keras.files.checkpoint import Checkpoint
from translator.model.core import Model

_WAYS_TO_STATES = ("forward_layer", "backward_layer", "keras_api", "states", "_states")


def restore_states(model: Model, checkpoint: Checkpoint, objects: Mapping[KerasLayer, int]) -> None:
    """Let the model start from the saved states, unless those are all zeros."""
    values = {state: state.saved for state in model.graph.states.values() if state.saved is not None}  # from traces
    for layer in model.layers:
        states = [state for state in model.graph.states.values() if state.layer == layer.name and state not in values]
        if not states or layer.origin not in objects:
            continue
        arrays = list(_find_states(checkpoint, objects[layer.origin]))
        wanted = [(state.shape[0] or model.streams, *state.shape[1:]) for state in states]
        if [array.shape for array in arrays] == wanted:
            values |= {state: array.read() for state, array in zip(states, arrays, strict=True)}
        elif arrays:
            model.warnings.append(f"The saved states of {layer.name!r} do not fit its input, so it starts from zeros")
    if len({len(value) for state, value in values.items() if not state.shape[0]}) > 1:
        raise TranslationError("its saved states differ in their numbers of rows, which is not implemented")
    if not any(value.any() for value in values.values()):
        for state in values:
            state.saved = None
        return
    if not all(np.isfinite(value).all() for value in values.values()):
        raise TranslationError("its saved states are not finite. Call reset_states(), and save the model again")
    for state in model.graph.states.values():
        zeros = np.zeros([size or model.streams or 1 for size in state.shape], "float32")
        state.saved = values.get(state, zeros)
    model.notes.append("It starts from the states that it was saved with, as in TensorFlow, until reset_states()")


def _find_states(checkpoint: Checkpoint, number: int) -> Iterator[StoredArray]:
    """Yield a layer's state variables, in Keras's order."""
    pending = [number]
    seen = set()
    while pending:
        number = pending.pop()
        if number in seen:
            continue
        seen.add(number)
        node = checkpoint.objects[number]
        if node.array:
            yield node.array
        names = [*_WAYS_TO_STATES, *map(str, range(len(node.children)))]
        pending += reversed([node.children[name] for name in names if name in node.children])
