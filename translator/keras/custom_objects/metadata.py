"""Joins a model's own config to what the child found, as the metadata that the SavedModel reader expects."""

import copy
from collections.abc import Collection
from typing import Any

from translator.keras.config.network import INPUT
from translator.keras.files.container import KerasFile
from translator.keras.saved_model.metadata import TRACED, UNLINKED

Metadata = dict[str, dict[str, Any]]
"""By each object's path from the root."""

_KEPT_OF_A_TRACED_LAYER = ("name", "trainable", "batch_input_shape")
_OF_TRAINING = ("loss", "metrics", "weighted_metrics", "_regularizer", "_constraint")


def complete_metadata(exported: Metadata, file: KerasFile, version: str, defined: Collection[str]) -> Metadata:
    """`defined` are the names in the user's code."""
    metadata = {path: entry | {UNLINKED: not entry["is_layer"]} for path, entry in exported.items()}
    config = copy.deepcopy(file.config or {})
    root = metadata[""]
    root |= {"keras_version": version, "training_config": _mark_own_settings(file.compiled, defined)}
    if root["is_wired"]:
        _mark_own_layers(config, "", metadata)
        root["model_config"] = _mark_own_settings(config, defined)
    return metadata


def _mark_own_layers(entry: dict[str, Any], path: str, metadata: Metadata) -> None:
    """Leave the reader nothing of a layer of the user's that it could take for a built-in's config."""
    if metadata[path]["is_wired"]:
        if isinstance(entry["config"], list):  # before Keras 2.2.3
            entry["config"] = {"layers": entry["config"]}
        entry["class_name"] = "Functional" if "input_layers" in entry["config"] else "Sequential"
        entry.pop("module", None)
        members = _members(path, metadata)
        for layer in entry["config"]["layers"]:
            name = layer.get("name") or layer["config"].get("name")
            if layer["class_name"] != INPUT and name in members:
                _mark_own_layers(layer, members[name], metadata)
    elif metadata[path]["is_own_code"]:
        entry["module"] = TRACED
        kept = {key: value for key, value in entry["config"].items() if key in _KEPT_OF_A_TRACED_LAYER}
        entry["config"] = {"trainable": True} | kept  # without which Keras 3 means a bare op
    elif entry["class_name"] == "TimeDistributed":
        _mark_own_layers(entry["config"]["layer"], f"{path}/layer", metadata)


def _members(path: str, metadata: Metadata) -> dict[str, str]:
    """Return the paths of a model's layers, by name."""
    members: dict[str, str] = {}
    position = 0
    while (member := f"{path}/layer-{position}") in metadata:
        members[metadata[member]["name"]] = member
        position += 1
    return members


def _mark_own_settings(value: Any, defined: Collection[str], is_setting: bool = False) -> Any:
    """Mark the losses, metrics, regularisers and constraints that the user defines, since HDF5 saves bare names."""
    if isinstance(value, str):
        return f"Custom>{value}" if is_setting and value in defined and ">" not in value else value
    if isinstance(value, list):
        return [_mark_own_settings(item, defined, is_setting) for item in value]
    if not isinstance(value, dict):
        return value
    if is_setting and "class_name" in value:
        if "module" in value:
            return value
        return value | {"class_name": _mark_own_settings(value["class_name"], defined, is_setting=True)}
    return {
        key: _mark_own_settings(item, defined, is_setting or key.endswith(_OF_TRAINING)) for key, item in value.items()
    }
