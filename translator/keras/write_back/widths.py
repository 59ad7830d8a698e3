"""Writes a layer's new width, as after --skip-weights LAYER=WIDTH, into a model's config."""

from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from typing import Any

from translator.common.errors import TranslationError
from translator.keras.handover.code import walk_objects
from translator.model.core import SourceLayer

_WIDTH_KEYS = ("units", "filters")


def change_widths(config: dict[str, Any], factors: Mapping[str, Fraction]) -> dict[str, int]:
    """Multiply the widths of the layers in `factors`, and return the new ones. Refuse if the config states none."""
    widths = {}
    for name, factor in factors.items():
        for entry in _find_entries(config, name):
            settings = entry["config"]
            key = next((key for key in _WIDTH_KEYS if key in settings), None)
            if key and factor != 1:
                if entry["class_name"].startswith("CuDNN"):
                    raise TranslationError(f"layer {name!r} has cuDNN's layout")
                settings[key] = widths[name] = round(settings[key] * factor)
    if not widths:
        raise TranslationError("no `units` or `filters` in its config gives this shape")
    return widths


def list_followers(layers: Sequence[SourceLayer], resized: Collection[str]) -> list[SourceLayer]:
    """Return the layers whose inputs may change. Refuse one in a further nested model, which states their shapes."""
    models_around: dict[SourceLayer, set[str]] = {}
    followers = []
    for layer in layers:
        models = {scope.name for node in layer.nodes for scope in node.scopes[:-1] if scope.kind != "TimeDistributed"}
        if earlier := [models_around[each] for each in layer.reads if each in models_around]:
            models_around[layer] = set.intersection(*earlier)
            if further := models - models_around[layer]:
                raise TranslationError(f"the config of the later model {min(further)!r} states its input's shape")
            followers.append(layer)
        elif layer.name in resized:
            models_around[layer] = models
    return followers


def forget_input_shape(config: dict[str, Any], layer: SourceLayer) -> None:
    """Make Keras build a layer for the input that it gets. Refuse if one of its settings is a shape."""
    for entry in _find_entries(config, layer.origin.name):
        stated = (key for key, value in entry["config"].items() if value and key.endswith(("shape", "input_dim")))
        if key := next(stated, None):
            raise TranslationError(f"the config of the later layer {layer.name!r} states its `{key}`")
        for each in walk_objects(entry):
            each.pop("build_config", None)


def _find_entries(config: dict[str, Any], name: str) -> list[dict[str, Any]]:
    """Return each listing of a layer, with the layer that it wraps if it is a TimeDistributed."""
    entries = []
    for entry in walk_objects(config):
        if isinstance(entry.get("config"), dict) and entry["config"].get("name") == name and entry is not config:
            entries.append(entry)
            while entries[-1]["class_name"] == "TimeDistributed":
                entries.append(entries[-1]["config"]["layer"])
    return list({id(entry): entry for entry in entries}.values())
