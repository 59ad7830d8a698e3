"""Naming the variables and functions of generated code."""

import builtins
import keyword
import re
import unicodedata
from collections.abc import Iterable

from nnlib.graph import UniqueNames, shortened

PYTHON_RESERVED = frozenset([*keyword.kwlist, *dir(builtins), "l", "I", "O"])
_MAX_LENGTH = 60


def to_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


class Namer:
    """Issues unique identifiers that stay close to the source's own names.

    They are ASCII, start with a letter, and differ from every reserved word. The same calls give the same answers.
    """

    def __init__(self, reserved: Iterable[str]) -> None:
        self._reserved = frozenset(reserved)
        self._unique = UniqueNames(*self._reserved)

    def __contains__(self, name: object) -> bool:
        return name in self._unique

    def reserve(self, names: Iterable[str]) -> None:
        """Keep clear of these identifiers too."""
        for name in names:
            self._unique.take(name)

    def fresh(self, wanted: str) -> str:
        unaccented = unicodedata.normalize("NFKD", shortened(wanted)).encode("ascii", "ignore").decode()
        name = "_".join(re.findall(r"[A-Za-z0-9]+", unaccented))[:_MAX_LENGTH]
        if not name[:1].isalpha():
            name = f"layer_{name}".rstrip("_")
        return self._unique.take(f"{name}_" if name in self._reserved else name)
