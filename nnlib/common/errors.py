"""The runtime's own exceptions, and the check of an option that is given by name."""

from collections.abc import Collection


class EngineError(RuntimeError):
    """An engine is not installed, cannot run this model, or failed. The message says which."""


class NewerFormatError(ValueError):
    """A later version of nn2dml wrote this file."""


class OtherRunError(ValueError):
    """A checkpoint belongs to another run than the one that would resume from it."""


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; choose from {list(choices)}")
