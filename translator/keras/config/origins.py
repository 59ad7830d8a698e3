"""What a file shows of where a function or class comes from. Its name alone can be Keras's and the user's alike."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

_KERAS_PACKAGES = ("keras", "tf_keras", "tensorflow")
LAMBDA = "<lambda>"


class Origin(Enum):
    KERAS = auto()
    UNSTATED = auto()
    """A bare name, as most of HDF5 has them."""
    FUNCTION = auto()
    """It was passed as a function. tf.keras and early Keras 3 give all those the module "builtins", even their own."""
    SCRIPT = auto()
    """The user's own, from the main script or a notebook, whose module is saved as null."""
    FOREIGN = auto()
    """From another module, registered under a package's name, or a lambda."""

    @property
    def is_own(self) -> bool:
        return self in (Origin.SCRIPT, Origin.FOREIGN)


def name_of(entry: Any) -> str:
    """Return the name of a saved function or class."""
    if not isinstance(entry, dict):
        return str(entry)
    if entry.get("class_name") == "__lambda__" or list(entry) == ["value"]:
        return LAMBDA
    return str(entry["config"] if entry.get("class_name") == "function" else entry.get("class_name") or entry["name"])


def without_package(name: str) -> str:
    """Return the "swish" of "Custom>swish"."""
    return name if name == LAMBDA else name.rpartition(">")[2]


def origin_of(entry: Any) -> Origin:
    if ">" in name_of(entry):
        return Origin.FOREIGN
    return module_origin(entry) if isinstance(entry, dict) else Origin.UNSTATED


def module_origin(entry: dict[str, Any]) -> Origin:
    if "module" not in entry:
        return Origin.UNSTATED
    if not entry["module"]:
        return Origin.SCRIPT
    if entry["module"] == "builtins" and entry.get("class_name") == "function":
        return Origin.FUNCTION
    return Origin.KERAS if str(entry["module"]).partition(".")[0] in _KERAS_PACKAGES else Origin.FOREIGN


def marked_names(value: Any) -> Iterator[str]:
    """Yield the names in a config that it sets apart from Keras's bare ones."""
    if isinstance(value, str) and ">" in value:
        yield without_package(value)
    if (
        isinstance(value, dict)
        and "class_name" in value
        and module_origin(value) not in (Origin.KERAS, Origin.UNSTATED)
    ):
        yield str(value.get("config") if value["class_name"] == "function" else value["class_name"])
    # HDF5 marks a function inside a wrapper, but not the same one outside.
    items = [item for key, item in value.items() if key != "fn"] if isinstance(value, dict) else value
    for item in items if isinstance(items, list) else ():
        yield from marked_names(item)
