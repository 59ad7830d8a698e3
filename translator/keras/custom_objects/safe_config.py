"""Rewrites a file's config for Keras, so that it can name no code but Keras's usual classes and the user's own."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from translator.common.errors import TranslationError
from translator.keras.config.nodes import unwrap_objects
from translator.keras.config.origins import is_saved_lambda, name_of, without_package
from translator.keras.files.budget import StepBudget
from translator.keras.files.era import Era
from translator.keras.handover.code import ACTIVATION_KEYS, find_code, is_built_in_activation, walk_objects
from translator.keras.lambdas.evaluation.machine import PYTHON_ERRORS
from translator.keras.lambdas.saved import SavedFunction, read_saved_function

# The names of the child's stand-ins
_SAVED_LAMBDA = "SavedLambda"
_SAVED_ACTIVATION = "saved_activation"
_KEPT_OF_A_LAMBDA = ("name", "trainable", "dtype", "batch_input_shape")


@dataclass
class SafeConfig:
    config: dict[str, Any]
    needed: dict[str, list[str]] = field(default_factory=dict)
    """For each key that Keras will look up, the names under which the user's code may define it."""
    mentioned: list[str] = field(default_factory=list)
    """The other names that mean the user's object if there is one."""
    lambdas: list[dict[str, Any]] = field(default_factory=list)
    """The original entries, by the numbers that their stand-ins have."""
    lambda_configs: list[dict[str, Any]] = field(default_factory=list)
    """What Keras gets in their place."""


def make_safe(original: dict[str, Any], era: Era) -> SafeConfig:
    safe = SafeConfig(copy.deepcopy(original))
    for entry in walk_objects(safe.config):  # which goes on into what is left of an entry
        entry.pop("compile_config", None)
        if entry["class_name"] == "Lambda":
            _replace_lambda(entry, safe)
        elif find_code(_without_activations(entry), era):
            _redirect(entry, safe)
        elif isinstance(entry.get("config"), dict):
            _check_activations(entry, safe)
    _refuse_bytecode(safe.config)
    # Keras 3's archives mark every function of the user's. A bare name there is Keras's own.
    marks_functions = era.version >= (3,) and "module" in original
    names = set(_strings_in(safe.config))
    safe.mentioned = sorted(name for name in names if not (marks_functions and is_built_in_activation(name)))
    return safe


def _without_activations(entry: dict[str, Any]) -> dict[str, Any]:
    settings = entry.get("config")
    if not isinstance(settings, dict):
        return entry
    return entry | {"config": settings | dict.fromkeys(settings.keys() & ACTIVATION_KEYS)}


def _check_activations(entry: dict[str, Any], safe: SafeConfig) -> None:
    """Note which of a built-in layer's activations the user must define, and replace those that are bytecode."""
    settings = entry["config"]
    for key in ACTIVATION_KEYS:
        activation = settings.get(key)
        if is_saved_lambda(activation):
            as_object = {"class_name": "function", "config": _SAVED_ACTIVATION}
            settings[key] = as_object if "module" in entry else _SAVED_ACTIVATION
        elif isinstance(activation, str) and not is_built_in_activation(activation):
            safe.needed[activation] = [activation, without_package(activation)]


def _function_name(settings: dict[str, Any]) -> str | None:
    """Return the name of a Lambda's function, unless it has variables from a closure, which a namesake would lack."""
    entry = unwrap_objects(settings.get("function"))
    if isinstance(entry, str) and settings.get("function_type") != "lambda":
        return entry
    if isinstance(entry, dict) and entry.get("class_name") == "function":
        return without_package(name_of(entry))
    with contextlib.suppress(TranslationError, *PYTHON_ERRORS):
        saved = read_saved_function(entry, settings.get("function_type"), settings.get("module"), StepBudget())
        if isinstance(saved, SavedFunction) and not saved.closure:
            return saved.program.name
    return None


def _redirect(entry: dict[str, Any], safe: SafeConfig) -> None:
    """Make Keras take an object from the user's code, and never from the module that the file names."""
    if entry["class_name"] == "__lambda__":
        return
    name = name_of(entry)
    registered = str(entry.get("registered_name"))
    names = [registered] if ">" in registered else []
    key = name
    if entry.keys() & {"module", "registered_name"} or entry["class_name"] == "function":
        key = f"own>{registered if names else name}"
        entry.update(module=None, registered_name=key)
        if entry["class_name"] == "function":
            entry["config"] = key
    safe.needed[key] = [*names, name, without_package(name)]


def _replace_lambda(entry: dict[str, Any], safe: SafeConfig) -> None:
    original = copy.deepcopy(entry)
    settings = original.get("config")
    if not isinstance(settings, dict):
        raise TranslationError("a Lambda's config is damaged. Save the model again")
    if settings.get("mask"):
        raise TranslationError(
            f"the Lambda {settings.get('name')!r:.80} has a mask function, which Keras is never given, so custom "
            "layers would be traced without its mask. Pass the live model to translator.translate"
        )
    names = [_function_name(settings), settings.get("name")]
    entry["class_name"] = _SAVED_LAMBDA
    if entry.keys() & {"module", "registered_name"}:
        entry.update(module=None, registered_name=_SAVED_LAMBDA)
    entry["config"] = {
        "layer": {key: settings[key] for key in _KEPT_OF_A_LAMBDA if key in settings},
        "name": settings.get("name"),
        "number": len(safe.lambdas),
        "functions": [name for name in names if isinstance(name, str)],
        "arguments": copy.deepcopy(settings.get("arguments") or {}),
    }
    if "batch_input_shape" in settings:  # Sequential looks for it there
        entry["config"]["batch_input_shape"] = settings["batch_input_shape"]
    safe.lambdas.append(original)
    safe.lambda_configs.append(entry["config"])


def _refuse_bytecode(value: Any, layer: Any = None) -> None:
    """Refuse code that is left anywhere, as in a subclass of Lambda or among a custom layer's settings."""
    if isinstance(value, dict):
        layer = value.get("name", layer)
        is_dumped = any(key.endswith("_type") and kind == "lambda" for key, kind in value.items())
        if is_dumped or value.get("class_name") == "__lambda__" or (list(value) == ["value"] and _is_dump(value)):
            raise TranslationError(
                f"{layer!r:.80} holds a function's bytecode among its settings, and Keras would run that. "
                "Give the function a name and save the model again, or pass the live model to translator.translate"
            )
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _refuse_bytecode(item, layer)


def _is_dump(holder: dict[str, Any]) -> bool:
    """Whether it is a function's code, defaults and closure, and not the tensor that attention gets as `value`."""
    parts = holder["value"].get("items") if isinstance(holder["value"], dict) else holder["value"]
    return (
        isinstance(parts, list)
        and len(parts) == 3
        and isinstance(parts[0], str)
        and not isinstance(parts[1], str | int)
    )


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)
