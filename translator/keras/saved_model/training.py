"""Adds to the training set-up what a SavedModel says of its traced variables: which are frozen or regularised."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from nnlib.graph import Param
from nnlib.training import Training
from translator.common.errors import TranslationError
from translator.common.floats import shortest_decimal
from translator.common.stored_arrays import StoredArray
from translator.keras.saved_model.file import ROOT, SavedModel
from translator.keras.saved_model.functions import concrete_functions, read_trace
from translator.keras.saved_model.penalties import read_penalties
from translator.keras.traces.variables import SavedVariable


def extend_setup(
    setup: Training,
    saved: SavedModel,
    traced_objects: Collection[int],
    params: dict[Param, SavedVariable],
    read_by_configs: list[StoredArray],
) -> Training:
    """`params` are those of the traces, and `read_by_configs` the arrays that the other layers have."""
    learned = {param: variable for param, variable in params.items() if param.learned}
    unsupported = dict(setup.unsupported)
    factors = {"l1": dict(setup.l1), "l2": dict(setup.l2)}
    members = sorted({each for root in traced_objects for each in saved.descendants(root)})
    # A restored SavedModel inside a layer, as in hub.KerasLayer, has lists too. Only that layer's own counts.
    layers = [number for number in members if saved.metadata(number)] or members
    lists = (saved.find(number, "regularization_losses") for number in layers)  # each reaches only one level down
    for number in dict.fromkeys(each for losses in lists for each in saved.children(losses).values()):
        try:
            for kind, variable, factor in _penalties_of(saved, number):
                for name in (param.name for param, source in learned.items() if source is variable):
                    factors[kind][name] = factors[kind].get(name, 0) + shortest_decimal("a factor", factor)
        except TranslationError as error:
            unsupported["regularizer"] = f"The regulariser of a traced layer's weight is not implemented: {error}"
    unsupported |= _find_constraints(saved, members)
    uses = Counter([*read_by_configs, *{variable.array for variable in learned.values()}])
    if tied := [array.name for array, count in uses.items() if count > 1]:
        unsupported["tied_weights"] = f"Two layers share the variable {tied[0]!r}, and each would train a copy of it"
    frozen = _find_frozen(saved, learned)
    return replace(setup, frozen=[*setup.frozen, *frozen], unsupported=unsupported, l1=factors["l1"], l2=factors["l2"])


def find_owners_of_functions(saved: SavedModel, traced_objects: Collection[int]) -> list[str]:
    """Name the models and the built-in layers that list a penalty which no regulariser of theirs accounts for."""
    if "is_wired" in saved.metadata(ROOT):  # our own exporter lists all penalties at the root
        return []
    traced = {each for root in traced_objects for each in saved.descendants(root)}
    lists = {
        number: set(saved.children(saved.find(number, "regularization_losses")).values())
        for number in range(len(saved.objects))
        if saved.metadata(number)
    }
    owners = []
    for number, functions in lists.items():
        inner = [lists[child] for child in saved.children(number).values() if child in lists]
        metadata = saved.metadata(number)
        config = metadata.get("config")
        has_regularizer = isinstance(config, dict) and "layers" not in config and _has_regularizer(config)
        if number not in traced and functions.difference(*inner) and not has_regularizer:
            owners.append(str(metadata.get("name")))
    return owners


def _has_regularizer(value: Any) -> bool:
    if isinstance(value, dict):
        return any((key.endswith("_regularizer") and item) or _has_regularizer(item) for key, item in value.items())
    return isinstance(value, list) and any(map(_has_regularizer, value))


def _penalties_of(saved: SavedModel, number: int) -> Iterator[tuple[str, SavedVariable, float]]:
    for function in concrete_functions(saved, number)[:1]:
        yield from read_penalties(read_trace(saved, function).outputs[0])


def _find_constraints(saved: SavedModel, members: list[int]) -> dict[str, str]:
    reasons = {}
    for number in members:
        name = saved.metadata(number).get("name")
        config = saved.metadata(number).get("config")
        if not isinstance(config, dict):
            continue
        for key, value in config.items():
            if key.endswith("_constraint") and value:
                reasons[f"{name}/{key}"] = f"The {key} of layer {name!r} is not implemented"
    return reasons


def _find_frozen(saved: SavedModel, learned: dict[Param, SavedVariable]) -> list[str]:
    """Return the parameters that the model does not list as trainable. A plain tf.Module has no such list."""
    listing = saved.find(ROOT, "trainable_variables")
    if listing is None:
        return []
    trainable = {saved.capture(number).attribute("variable") for number in saved.children(listing).values()}
    return [param.name for param, variable in learned.items() if variable not in trainable]
