"""The spellings of a layer's calls: Keras 1 and 2 lists, TensorFlow op layers, and Keras 3 objects."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

_CONSTANT = "_CONSTANT_VALUE"


class Reference(NamedTuple):
    layer: str
    call: int
    tensor: int


def plain(value: Any) -> Any:
    """Unwrap the objects in which Keras stores tuples, arrays and slices."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        kind = value.get("class_name")
        if kind == "__tuple__":
            items = value.get("items", value.get("config"))
            return plain(items["value"] if isinstance(items, dict) else items)
        if kind in ("__tensor__", "__numpy__"):
            return value["config"]["value"]
        if kind == "TensorShape":
            return value["items"]
        if kind == "__ellipsis__":
            return ...
        if kind == "__slice__":
            return {bound: value["config"][bound] for bound in ("start", "stop", "step")}
        if value.get("type") == "ndarray":
            return value["value"]
    return value


def _is_entry(value: Any) -> bool:
    return isinstance(value, list) and len(value) in (3, 4) and isinstance(value[0], str) and isinstance(value[1], int)


def _is_numeric(value: Any) -> bool:
    return all(map(_is_numeric, value)) if isinstance(value, list) else isinstance(value, int | float)


def structure(value: Any) -> Any:
    """Return the lists and dicts of `value`, with a Reference for each tensor."""
    value = plain(value)
    if isinstance(value, dict) and value.get("class_name") == "__keras_tensor__":
        value = plain(value["config"]["keras_history"])
    if _is_entry(value):
        return structure(value[2]) if value[0] == _CONSTANT else Reference(value[0], value[1], int(value[2]))
    if isinstance(value, dict):
        return {key: structure(item) for key, item in value.items()}
    return list(map(structure, value)) if isinstance(value, list) else value


def leaves(value: Any, key: str | None = None) -> Iterator[tuple[str | None, Any]]:
    """Yield the leaves of a structure in Keras's order, each with its dict key if it has one. An array is one leaf."""
    if isinstance(value, dict):
        for name in sorted(value):
            yield from leaves(value[name], name)
    elif isinstance(value, list) and not _is_numeric(value):
        for item in value:
            yield from leaves(item, key)
    else:
        yield key, value


def found(kind: type[Any], value: Any) -> list[Any]:
    return [leaf for _, leaf in leaves(value) if isinstance(leaf, kind)]


def exchanged(kind: type[Any], change: Callable[[Any], Any], value: Any) -> Any:
    """Return the structure with `change` applied to each leaf of that kind."""
    if isinstance(value, dict):
        return {key: exchanged(kind, change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [exchanged(kind, change, item) for item in value]
    return change(value) if isinstance(value, kind) else value


def operands(positional: list[Any]) -> list[Any]:
    """Return the tensors and the arrays among a call's arguments."""
    return [leaf for argument in positional for _, leaf in leaves(argument) if not isinstance(leaf, str | None)]


def _first_entry(node: Any) -> Any:
    while not _is_entry(node):
        node = node[min(node)] if isinstance(node, dict) else plain(node[0])
    return node


def parse_node(node: Any, constants: dict[str, Any] | None) -> tuple[list[Any], dict[str, Any]]:
    """Return a call's positional and keyword arguments. `constants` are those of a TensorFlowOpLayer, by position."""
    if isinstance(node, dict) and "args" in node:
        positional, keywords = list(map(structure, node["args"])), structure(dict(node["kwargs"]))
    else:  # one argument, each of whose entries holds the keywords
        entry = _first_entry(node := plain(node))
        positional, keywords = [structure(node)], structure(dict(entry[3])) if len(entry) == 4 else {}
    if "inputs" in keywords:
        positional.insert(0, keywords.pop("inputs"))
    if constants is not None:
        positional = found(Reference, positional)
        for position in sorted(constants, key=int):
            positional.insert(int(position), plain(constants[position]))
    return positional, keywords
