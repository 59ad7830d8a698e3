"""Helpers for entries: the forms in which Keras saves a loss, metric, optimizer, schedule or regulariser.

An entry is a bare name, or a dict with a class name and a config. Keras 1 puts the settings beside the name.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from translator.common.errors import TranslationError
from translator.keras.config.nodes import unwrap_objects
from translator.keras.config.origins import Origin, module_origin, name_of, origin_of, snake_case
from translator.keras.files.era import Era
from translator.keras.lowering.function_plugins import namesake_warning, settings_of
from translator.keras.lowering.options import Options

_WRAPPERS = ("LossFunctionWrapper", "MeanMetricWrapper")
_CLASSES = (
    "BinaryCrossentropy", "CategoricalCrossentropy", "Hinge", "Huber", "KLDivergence", "MeanAbsoluteError",
    "MeanSquaredError", "SparseCategoricalCrossentropy", "SquaredHinge", "BinaryFocalCrossentropy",
    "CategoricalFocalCrossentropy", "CosineSimilarity", "CTC", "Dice", "LogCosh", "MeanAbsolutePercentageError",
    "MeanSquaredLogarithmicError", "Poisson", "Tversky",
    "AUC", "BinaryIoU", "FalseNegatives", "FalsePositives", "IoU", "LogCoshError", "MeanIoU", "OneHotIoU",
    "OneHotMeanIoU", "Precision", "Recall", "RootMeanSquaredError", "TrueNegatives", "TruePositives",
    "BinaryAccuracy", "CategoricalAccuracy", "SparseCategoricalAccuracy", "SparseTopKCategoricalAccuracy",
    "TopKCategoricalAccuracy",
    "Adadelta", "Adagrad", "Adam", "AdamW", "LossScaleOptimizer", "RMSprop", "SGD", "Adamax", "Ftrl", "Lion", "Nadam",
    "MaxNorm", "MinMaxNorm", "NonNeg", "UnitNorm",
    "CosineDecay", "ExponentialDecay", "InverseTimeDecay", "PiecewiseConstantDecay", "PolynomialDecay",
    "ActivityRegularizer", "L1", "L1L2", "L1L2Regularizer", "L2", "WeightRegularizer",
)  # fmt: skip
# Keras's own spellings of what is implemented. Another, such as BinaryCrossEntropy, is the user's.
_SPELLINGS = {
    *_CLASSES,
    *map(snake_case, _CLASSES),
    *("bce", "BCE", "kld", "KLD", "kullback_leibler_divergence", "mae", "MAE", "mse", "MSE", "adamw", "rmsprop"),
    *("cosine", "cosine_proximity", "logcosh", "mape", "MAPE", "msle", "MSLE"),
}


def _keras_name(entry: Any) -> str:
    """Return the name without the prefix that tf.keras gives its own optimizers, as if they were the user's."""
    name = name_of(entry)
    return name.removeprefix("Custom>") if "is_legacy_optimizer" in settings_of(entry) else name


def normalize_name(name: str) -> str:
    """Return the spelling that a class and its function share."""
    return name.lower().replace("_", "")


def is_wrapper(entry: Any) -> bool:
    """Whether the entry is a loss or metric object that only wraps a function."""
    return name_of(entry) in _WRAPPERS and not origin_of(entry).is_own and "fn" in settings_of(entry)


def unwrap_function(entry: Any) -> Any:
    """Return the function in a wrapper, or else the entry itself."""
    return settings_of(entry)["fn"] if is_wrapper(entry) else entry


def config_of(entry: Any) -> dict[str, Any]:
    """Return the entry's settings as plain data."""
    if not isinstance(entry, dict):
        return {}
    if entry.get("class_name") != "function" and not isinstance(entry.get("config", {}), dict):
        raise TypeError(f"its config is {entry['config']!r:.80}")
    config = settings_of(entry) if "config" in entry else entry
    return {key: unwrap_objects(value) for key, value in config.items()}


def options_of(entry: Any, era: Era) -> Options:
    """Return the entry's options, whose kind is the normalised name of its class or function, or of the wrapped one."""
    function = unwrap_function(entry)
    if isinstance(function, dict) and module_origin(function) is Origin.FOREIGN:
        raise custom_code_error(entry)
    return Options(normalize_name(_keras_name(function)), config_of(entry), era)


def namesake_warnings(entry: Any, what: str, way_out: str) -> list[str]:
    """Return a warning if an entry that has been read as Keras's own is the user's, or may be."""
    function = unwrap_function(entry)
    name = _keras_name(function)
    origin = module_origin(function) if isinstance(function, dict) else Origin.UNSTATED
    # tf.keras saves with each of its loss classes the function that this calls.
    called = None if is_wrapper(entry) else settings_of(entry).get("fn")
    calls_another = isinstance(called, str) and normalize_name(called) != normalize_name(name)
    is_certain = origin is Origin.SCRIPT or name not in _SPELLINGS or calls_another
    if is_certain or origin is Origin.FUNCTION:
        return [namesake_warning(what, name, way_out, is_certain)]
    return []


def _refusal(entry: Any, reason: str, way_out: str) -> TranslationError:
    message = f"{name_of(unwrap_function(entry))!r:.80} {reason}"
    return TranslationError(f"{message}. {way_out}" if way_out else message)


def not_implemented_error(entry: Any, way_out: str = "") -> TranslationError:
    return _refusal(entry, "is not implemented", way_out)


def custom_code_error(entry: Any, way_out: str = "", is_certain: bool = True) -> TranslationError:
    verb = "is" if is_certain else "may be"
    return _refusal(entry, f"{verb} custom code, which is never run", way_out)


@contextlib.contextmanager
def blame_custom_code(entry: Any, way_out: str = "") -> Iterator[None]:
    """Reword a refusal of an entry's options if the entry is the user's own, and only has a built-in's name."""
    try:
        yield
    except TranslationError as error:
        if origin_of(unwrap_function(entry)) is Origin.SCRIPT:
            raise custom_code_error(entry, way_out) from error
        raise
