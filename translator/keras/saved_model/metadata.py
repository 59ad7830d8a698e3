"""Takes a model's config from Keras's metadata, and links each of its layers to the object that was saved for it."""

import copy
import itertools
from typing import Any

from translator.common.errors import TranslationError
from translator.keras.config.network import INPUT, KerasLayer, Network
from translator.keras.saved_model.file import ROOT, SavedModel

OBJECT = "saved_object"
"""In a layer's config, the number of its object."""
TRACED = "traced"
"""As a layer's module, it keeps the parser from looking into a class that may have a `call` of its own."""
UNLINKED = "unlinked"
"""In the metadata of a bare op or of a Lambda's stand-in, it says that only the config is to be read."""

_MODELS = ("Sequential", "Functional", "Model")


def model_config(saved: SavedModel) -> dict[str, Any] | None:
    """Return the config of a Sequential or functional model, or None for a subclassed one or without metadata."""
    metadata = saved.metadata(ROOT)
    entry = copy.deepcopy(metadata.get("model_config") or {key: metadata.get(key) for key in ("class_name", "config")})
    try:
        if not _is_plain_model(entry):
            return None
        _link_entry(saved, entry, ROOT)
        # A Sequential that was built by its first call states its input only here.
        if isinstance(shape := metadata.get("build_input_shape"), dict) and entry["class_name"] == "Sequential":
            entry["config"].setdefault("build_input_shape", shape)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise TranslationError(f"Keras's metadata does not fit the saved objects ({error})") from error
    return entry


def _is_plain_model(entry: dict[str, Any]) -> bool:
    config = entry.get("config")
    is_wired = isinstance(config, dict) and ("input_layers" in config or entry["class_name"] == "Sequential")
    return entry["class_name"] in _MODELS and is_wired and "layers" in entry["config"]


def _layer_objects(saved: SavedModel, model: int) -> list[int]:
    children = saved.children(model)
    names = itertools.takewhile(children.__contains__, (f"layer-{index}" for index in itertools.count()))
    return [children[name] for name in names]


def _link_entry(saved: SavedModel, entry: dict[str, Any], number: int) -> None:
    metadata = saved.metadata(number)
    config = entry["config"]
    if "name" in metadata:  # a layer that has no get_config has no name in there
        config.setdefault("name", metadata["name"])
    if _is_plain_model(entry):
        objects = {saved.metadata(each).get("name"): each for each in _layer_objects(saved, number)}
        layers = [layer for layer in config["layers"] if layer["class_name"] != INPUT]
        in_order = [each for name, each in objects.items() if name and saved.metadata(each)["class_name"] != INPUT]
        for position, layer in enumerate(layers):
            name = layer.get("name") or layer["config"].get("name")
            _link_entry(saved, layer, objects[name] if name in objects else in_order[position])
    elif entry["class_name"] == "TimeDistributed" and "layer" in config and (inner := saved.find(number, "layer")):
        _link_entry(saved, config["layer"], inner)
    elif not metadata.get(UNLINKED):
        config[OBJECT] = number
        if entry["class_name"] == "Lambda" or "layers" in config:
            entry["module"] = TRACED


def take_objects(network: Network) -> dict[KerasLayer, int]:
    """Remove the links from the configs of a parsed network, and return them."""
    return {layer: layer.config.pop(OBJECT) for layer in network.leaves() if OBJECT in layer.config}
