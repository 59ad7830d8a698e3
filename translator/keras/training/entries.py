"""The ways in which Keras stores a loss, an optimizer, a schedule or a regulariser."""

from typing import Any

from translator.errors import TranslationError
from translator.keras.era import Era
from translator.keras.nodes import is_custom, plain
from translator.keras.options import Options


def name_of(entry: Any) -> str:
    if not isinstance(entry, dict):
        return str(entry)
    return str(entry["config"] if entry.get("class_name") == "function" else entry.get("class_name") or entry["name"])


def options_of(entry: Any, era: Era) -> Options:
    """The kind is the class or function in lower case, without underscores."""
    name, config = name_of(entry), dict[str, Any]()
    if isinstance(entry, dict):
        if entry.get("module") != "builtins" and is_custom(entry):
            raise TranslationError(f"{name!r} is custom code, which is never run")
        config = {} if entry.get("class_name") == "function" else entry.get("config", entry)
    kind = name.removeprefix("Custom>") if "is_legacy_optimizer" in config else name  # tf.keras's own optimizers
    return Options(kind.lower().replace("_", ""), {key: plain(value) for key, value in config.items()}, era)


def not_implemented(entry: Any) -> TranslationError:
    return TranslationError(f"{name_of(entry)!r:.80} is not implemented")
