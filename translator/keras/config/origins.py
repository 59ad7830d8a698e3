"""Tells the user's functions and classes from Keras's own, as far as a file shows it. A name alone can be either."""

import re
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


def is_saved_lambda(entry: Any) -> bool:
    """Whether it is a function with its code. In HDF5 it may have lost its class."""
    return isinstance(entry, dict) and (entry.get("class_name") == "__lambda__" or list(entry) == ["value"])


def is_saved_object(entry: Any) -> bool:
    """Whether it is an instance of a class, and no function. Old files store a function as its bare name."""
    return isinstance(entry, dict) and entry.get("class_name") != "function"


def name_of(entry: Any) -> str:
    """Return the name of a saved function or class."""
    if not isinstance(entry, dict):
        return str(entry)
    if is_saved_lambda(entry):
        return LAMBDA
    if entry.get("class_name") == "function":
        return str(entry["config"])
    return str(entry.get("class_name") or entry["name"])


def without_package(name: str) -> str:
    """Return the "swish" of "Custom>swish"."""
    return name if name == LAMBDA else name.rpartition(">")[2]


def snake_case(class_name: str) -> str:
    """Spell a class name as Keras does in snake case: Conv2DTranspose is conv2d_transpose, and PReLU p_re_lu."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", class_name).lower()


def origin_of(entry: Any) -> Origin:
    if ">" in name_of(entry):
        return Origin.FOREIGN
    return module_origin(entry) if isinstance(entry, dict) else Origin.UNSTATED


def module_origin(entry: dict[str, Any]) -> Origin:
    """Return the origin that the saved module shows, whatever the name is."""
    if "module" not in entry:
        return Origin.UNSTATED
    if not entry["module"]:
        return Origin.SCRIPT
    if entry["module"] == "builtins" and entry.get("class_name") == "function":
        return Origin.FUNCTION
    return Origin.KERAS if str(entry["module"]).partition(".")[0] in _KERAS_PACKAGES else Origin.FOREIGN


def custom_names(value: Any) -> Iterator[str]:
    """Yield the names anywhere in a config that it marks as not Keras's own, by a package or a module."""
    if isinstance(value, str) and ">" in value:
        yield without_package(value)
    elif isinstance(value, list):
        for item in value:
            yield from custom_names(item)
    elif isinstance(value, dict):
        if "class_name" in value and module_origin(value) not in (Origin.KERAS, Origin.UNSTATED):
            yield str(value.get("config") if value["class_name"] == "function" else value["class_name"])
        for key, item in value.items():
            if key != "fn":  # HDF5 marks a function inside a wrapper, but not the same one outside
                yield from custom_names(item)
