"""Parsing the .dml files of this folder into functions, and finding those that a script needs."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import resources

_DEFINITION = re.compile(
    r"^(?:#.*\n)*(?P<name>\w+) = function\((?P<parameters>[^{]*?)\)\s+return \((?P<results>[^{]*?)\) \{\n(?:.*\n)*?\}$",
    re.MULTILINE,
)
_PARAMETER = re.compile(r"([\w\[\]]+) (\w+)(?: = (\w+\(.*?\)|[^,]+))?")


@dataclass(frozen=True)
class DmlFunction:
    name: str
    parameters: dict[str, str]
    """Each one's default, or an empty string."""
    types: dict[str, str]
    """Each parameter's type."""
    results: list[str]
    text: str


def _parse_function(definition: re.Match[str]) -> DmlFunction:
    parameters = _PARAMETER.findall(definition["parameters"])
    return DmlFunction(
        name=definition["name"],
        parameters={name: default for _, name, default in parameters},
        types={name: kind for kind, name, _ in parameters},
        results=[name for _, name, _ in _PARAMETER.findall(definition["results"])],
        text=definition[0],
    )


@functools.cache
def functions() -> dict[str, DmlFunction]:
    files = sorted((file for file in resources.files("nnlib.dml").iterdir() if file.name.endswith(".dml")), key=str)
    definitions = [match for file in files for match in _DEFINITION.finditer(file.read_text("utf-8"))]
    return {definition["name"]: _parse_function(definition) for definition in definitions}


def used_by(lines: Iterable[str]) -> list[DmlFunction]:
    """Return the functions that the code in `lines` calls, directly or not, in the library's order."""
    used: set[str] = set()
    unread = list(lines)
    while unread:
        called = re.findall(r"(\w+)\(", re.sub("#.*", "", unread.pop()))
        for name in (functions().keys() & called) - used:
            used.add(name)
            unread.append(functions()[name].text)
    return [function for name, function in functions().items() if name in used]
