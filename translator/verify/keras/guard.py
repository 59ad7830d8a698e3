"""Whether a config is safe to hand to Keras, which imports and calls what a file names."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from translator.keras import bare
from translator.keras.config.origins import Origin, module_origin
from translator.keras.files.era import Era
from translator.keras.layers import TABLE
from translator.keras.layers.activations import FUNCTIONS
from translator.verify.oracle import NoOracleError

_HARMLESS = {
    # What holds layers, and other names for them
    "BatchNormalizationV1", "BatchNormalizationV2", "Container", "Functional", "GRUCell", "InputLayer", "LSTMCell",
    "Model", "Network", "RNN", "Sequential", "SimpleRNNCell", "SyncBatchNormalization", "TimeDistributed",
    # Initialisers
    "Constant", "GlorotNormal", "GlorotUniform", "HeNormal", "HeUniform", "Identity", "IdentityInitializer",
    "LecunNormal", "LecunUniform", "Ones", "Orthogonal", "OrthogonalInitializer", "RandomNormal", "RandomUniform",
    "TruncatedNormal", "VarianceScaling", "Zeros",
    # Regularisers and constraints
    "L1", "L1L2", "L2", "MaxNorm", "MinMaxNorm", "NonNeg", "OrthogonalRegularizer", "RadialConstraint", "UnitNorm",
    # Values
    "DTypePolicy", "FloatDTypePolicy", "Policy", "TensorShape", "__ellipsis__", "__keras_tensor__", "__numpy__",
    "__slice__", "__tensor__", "__tuple__",
}  # fmt: skip
_ACTIVATIONS = {*FUNCTIONS, "softmax_v2", "log_softmax_v2"}
_PACKAGES = (
    "activations|applications|constraints|dtype_policies|engine|initializers|layers|legacy|mixed_precision|models"
)
_MODULES = re.compile(rf"(tf_)?keras(\.src)?(\.({_PACKAGES}|ops|regularizers)(\.\w+)*)?")


def check_holds_no_code(config: dict[str, Any], era: Era) -> None:
    """Look at all of it: translating skips what --outputs cuts off, initialisers, and what plug-ins stand for."""
    for entry in _objects({key: value for key, value in config.items() if key != "compile_config"}):
        if culprit := _code_in(entry, era):
            raise NoOracleError(
                f"The file holds or names code ({culprit:.80}), so it is never given to Keras, which would run that. "
                "If you trust it, compare the outputs yourself"
            )


def check_activations_are_built_in(config: dict[str, Any], era: Era, plugins: Collection[str]) -> None:
    """For a bare name Keras would run its own function, and agreeing with that shows nothing about the user's."""
    for entry in _objects(config):
        settings = entry["config"] if isinstance(entry.get("config"), dict) else {}
        for name in (str(settings.get(key)) for key in ("activation", "recurrent_activation")):
            if name in FUNCTIONS and (name in plugins or era.version < FUNCTIONS[name][1]):
                sign = "a plug-in defines it" if name in plugins else f"{era.label} has none of that name"
                raise NoOracleError(
                    f"The activation {name!r} is custom code, since {sign}, but Keras would run its own {name!r}. "
                    "Compare the outputs yourself"
                )


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and "class_name" in value:
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(item)


def _code_in(entry: dict[str, Any], era: Era) -> str | None:
    name, module, config = str(entry["class_name"]), entry.get("module"), entry.get("config")
    if name == "function":
        name, known = str(config), str(config) in _ACTIVATIONS
        if module == "builtins" and name not in FUNCTIONS:  # early Keras 3 says this of TensorFlow's softmax
            module = None
    else:
        known = name in _HARMLESS or _kind(name, config, era) in TABLE
    if not known:
        return f"{name} {config['name']!r}" if isinstance(config, dict) and "name" in config else name
    if module_origin(entry) is Origin.SCRIPT:  # Keras would run its own of that name
        return f"a custom {name}"
    if module is not None and not _MODULES.fullmatch(str(module)):
        return f"{module}.{name}"
    registered = str(entry.get("registered_name") or name)
    return None if registered.rpartition(">")[2] in (name, entry["class_name"]) else registered


def _kind(name: str, config: Any, era: Era) -> str | None:
    """A bare op's config names a function of TensorFlow's."""
    try:
        return (bare.recognize_op(name, config, era) or (name,))[0]
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
