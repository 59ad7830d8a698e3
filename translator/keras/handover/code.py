"""Finds the code that a config holds or names. Keras would import and call it."""

import re
from collections.abc import Iterator
from typing import Any

from translator.keras import bare
from translator.keras.config.origins import Origin, is_saved_lambda, module_origin
from translator.keras.files.era import Era
from translator.keras.layers import TABLE
from translator.keras.layers.activations import FUNCTIONS

_HARMLESS = {
    # What holds layers, and other names for them
    "BatchNormalizationV1", "BatchNormalizationV2", "Container", "Functional", "GRUCell", "InputLayer", "LSTMCell",
    "Model", "Network", "Pipeline", "RNN", "Sequential", "SimpleRNNCell", "SyncBatchNormalization", "TimeDistributed",
    # What `add_loss` and `add_metric` leave in a model
    "AddLoss", "AddMetric",
    # Initialisers
    "Constant", "GlorotNormal", "GlorotUniform", "HeNormal", "HeUniform", "Identity", "IdentityInitializer",
    "LecunNormal", "LecunUniform", "Ones", "Orthogonal", "OrthogonalInitializer", "RandomNormal", "RandomUniform",
    "TruncatedNormal", "VarianceScaling", "Zeros",
    # Regularisers and constraints
    "L1", "L1L2", "L2", "MaxNorm", "MinMaxNorm", "NonNeg", "OrthogonalRegularizer", "RadialConstraint", "UnitNorm",
    # Values
    "DTypePolicy", "FloatDTypePolicy", "Policy", "TensorShape", "__bytes__", "__ellipsis__", "__keras_tensor__",
    "__numpy__", "__slice__", "__tensor__", "__tuple__",
}  # fmt: skip
ACTIVATION_KEYS = ("activation", "recurrent_activation")
_ACTIVATIONS = {*FUNCTIONS, "softmax_v2", "log_softmax_v2"}
_PACKAGES = (
    "activations|applications|constraints|dtype_policies|engine|initializers|layers|legacy|mixed_precision|models"
)
_MODULES = re.compile(rf"(tf_)?keras(\.src)?(\.({_PACKAGES}|ops|regularizers)(\.\w+)*)?")


def is_built_in_activation(name: str) -> bool:
    return name in _ACTIVATIONS


def activation_names(entry: dict[str, Any]) -> list[str]:
    """Return the activations that a serialised layer gives by name."""
    config = entry.get("config")
    values = map(config.get, ACTIVATION_KEYS) if isinstance(config, dict) else ()
    return [value for value in values if isinstance(value, str)]


def walk_objects(value: Any) -> Iterator[dict[str, Any]]:
    """Yield every serialised object in `value`, at any depth."""
    if isinstance(value, dict) and "class_name" in value:
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from walk_objects(item)


def find_code(entry: dict[str, Any], era: Era) -> str | None:
    """Return the name of the code that a serialised object refers to, or None if it is a harmless built-in."""
    name = str(entry["class_name"])
    module = entry.get("module")
    config = entry.get("config")
    if name == "function":
        name = str(config)
        known = name in _ACTIVATIONS
        if module == "builtins" and name not in FUNCTIONS:  # early Keras 3 says this of TensorFlow's softmax
            module = None
    else:
        known = name in _HARMLESS or _layer_kind_of(name, config, era) in TABLE
    if isinstance(config, dict) and any(map(is_saved_lambda, config.values())):
        known = False
    if not known:
        return f"{name} {config['name']!r}" if isinstance(config, dict) and "name" in config else name
    if module_origin(entry) is Origin.SCRIPT:  # Keras would run its own of that name
        return f"a custom {name}"
    if module is not None and not _MODULES.fullmatch(str(module)):
        return f"{module}.{name}"
    registered = str(entry.get("registered_name") or name)
    return None if registered.rpartition(">")[2] in (name, entry["class_name"]) else registered


def _layer_kind_of(name: str, config: Any, era: Era) -> str | None:
    """Return the key of a class in TABLE. That of a bare op depends on the function that its config names."""
    try:
        bare_op = bare.recognize_op(name, config, era)
        return bare_op[0] if bare_op else name
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
