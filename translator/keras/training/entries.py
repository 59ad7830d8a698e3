"""The ways in which Keras stores a loss, a metric, an optimizer, a schedule or a regulariser."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from translator.common.errors import TranslationError
from translator.keras.config.nodes import plain
from translator.keras.config.origins import Origin, module_origin, name_of, origin_of
from translator.keras.files.era import Era
from translator.keras.lowering.function_plugins import namesake_warning, settings_of
from translator.keras.lowering.options import Options

_WRAPPERS = ("LossFunctionWrapper", "MeanMetricWrapper")
_CLASSES = (
    "BinaryCrossentropy", "CategoricalCrossentropy", "Hinge", "Huber", "KLDivergence", "MeanAbsoluteError",
    "MeanSquaredError", "SparseCategoricalCrossentropy", "SquaredHinge",
    "BinaryAccuracy", "CategoricalAccuracy", "SparseCategoricalAccuracy", "SparseTopKCategoricalAccuracy",
    "TopKCategoricalAccuracy",
    "Adadelta", "Adagrad", "Adam", "AdamW", "LossScaleOptimizer", "RMSprop", "SGD",
    "CosineDecay", "ExponentialDecay", "InverseTimeDecay", "PiecewiseConstantDecay", "PolynomialDecay",
    "ActivityRegularizer", "L1", "L1L2", "L1L2Regularizer", "L2", "WeightRegularizer",
)  # fmt: skip
# Keras's own spellings of what is implemented. Another, such as BinaryCrossEntropy, is the user's.
_SPELLINGS = {
    *_CLASSES,
    *(re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower() for name in _CLASSES),
    *("bce", "BCE", "kld", "KLD", "kullback_leibler_divergence", "mae", "MAE", "mse", "MSE", "adamw", "rmsprop"),
}


def _keras_name(entry: Any) -> str:
    """tf.keras registers its own optimizers as if they were the user's."""
    name = name_of(entry)
    return name.removeprefix("Custom>") if "is_legacy_optimizer" in settings_of(entry) else name


def folded(name: str) -> str:
    """Return the spelling that a class and its function share."""
    return name.lower().replace("_", "")


def is_wrapper(entry: Any) -> bool:
    return name_of(entry) in _WRAPPERS and not origin_of(entry).is_own and "fn" in settings_of(entry)


def unwrapped(entry: Any) -> Any:
    """Return the function in a loss or metric object that only wraps one, or else the entry itself."""
    return settings_of(entry)["fn"] if is_wrapper(entry) else entry


def config_of(entry: Any) -> dict[str, Any]:
    """Keras 1 has no config, but the settings beside the name."""
    config = entry if isinstance(entry, dict) and "config" not in entry else settings_of(entry)
    if (
        isinstance(entry, dict)
        and entry.get("class_name") != "function"
        and not isinstance(entry.get("config", {}), dict)
    ):
        raise TypeError(f"its config is {entry['config']!r:.80}")
    return {key: plain(value) for key, value in config.items()}


def options_of(entry: Any, era: Era) -> Options:
    """The kind is the class or function, folded. A wrapper has that of its function."""
    function = unwrapped(entry)
    if isinstance(function, dict) and module_origin(function) is Origin.FOREIGN:
        raise TranslationError(f"{name_of(function)!r} is custom code, which is never run")
    return Options(folded(_keras_name(function)), config_of(entry), era)


def namesake_warnings(entry: Any, what: str, way_out: str) -> list[str]:
    """Call this for an entry that has been read as Keras's own. Return a warning if it is not, or may not be."""
    function = unwrapped(entry)
    name = _keras_name(function)
    origin = module_origin(function) if isinstance(function, dict) else Origin.UNSTATED
    # tf.keras saves with each of its loss classes the function that this calls.
    called = None if is_wrapper(entry) else settings_of(entry).get("fn")
    calls_another = isinstance(called, str) and folded(called) != folded(name)
    is_certain = origin is Origin.SCRIPT or name not in _SPELLINGS or calls_another
    return [namesake_warning(what, name, way_out, is_certain)] if is_certain or origin is Origin.FUNCTION else []


def not_implemented(entry: Any, way_out: str = "") -> TranslationError:
    return TranslationError(f"{name_of(unwrapped(entry))!r:.80} is not implemented{way_out and f'. {way_out}'}")


def custom_code(entry: Any, way_out: str = "") -> TranslationError:
    return TranslationError(
        f"{name_of(unwrapped(entry))!r:.80} is custom code, which is never run{way_out and f'. {way_out}'}"
    )


@contextlib.contextmanager
def blaming_custom_code(entry: Any, way_out: str = "") -> Iterator[None]:
    """Reword a refusal of an entry's options if the entry is the user's own, and only has a built-in's name."""
    try:
        yield
    except TranslationError as error:
        if origin_of(unwrapped(entry)) is Origin.SCRIPT:
            raise custom_code(entry, way_out) from error
        raise
