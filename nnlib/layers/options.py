"""Checking an option that is given by name."""

from collections.abc import Collection


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; choose from {list(choices)}")
