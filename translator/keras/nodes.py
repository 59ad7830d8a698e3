"""The spellings of a layer's calls: Keras 1 and 2 lists, TensorFlow op layers, and Keras 3 objects."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nnlib.arrays import Array

_CONSTANT = "_CONSTANT_VALUE"
_OPERAND_KEYWORDS = ("inputs", "x", "y", "x1", "x2")


class Reference(NamedTuple):
    layer: str
    call: int
    tensor: int


Node = tuple[list[Reference | Array], dict[str, Any]]


def plain(value: Any) -> Any:
    """Unwrap the objects in which Keras stores tuples and arrays."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        if value.get("class_name") == "__tuple__":
            items = value.get("items", value.get("config"))
            return plain(items["value"] if isinstance(items, dict) else items)
        if value.get("class_name") in ("__tensor__", "__numpy__"):
            return value["config"]["value"]
        if value.get("class_name") == "TensorShape":
            return value["items"]
        if value.get("type") == "ndarray":
            return value["value"]
    return value


def _is_entry(value: Any) -> bool:
    return isinstance(value, list) and len(value) in (3, 4) and isinstance(value[0], str) and isinstance(value[1], int)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, dict) and value.get("class_name") == "__keras_tensor__"


def _is_numeric(value: Any) -> bool:
    return all(map(_is_numeric, value)) if isinstance(value, list) else isinstance(value, int | float)


def leaves(value: Any, key: str | None = None) -> Iterator[tuple[str | None, Any]]:
    """Yield the tensors and constants of a structure in Keras's order, each with its dict key if it has one."""
    value = plain(value)
    if _is_entry(value) or _is_tensor(value) or _is_numeric(value) or not isinstance(value, list | dict):
        yield key, value
    elif isinstance(value, dict):
        for name in sorted(value):
            yield from leaves(value[name], name)
    else:
        for item in value:
            yield from leaves(item, key)


def operand(leaf: Any) -> Reference | Array:
    if _is_tensor(leaf):
        leaf = leaf["config"]["keras_history"]
    if not _is_entry(leaf):
        return np.array(leaf, "float32")
    return np.array(plain(leaf[2]), "float32") if leaf[0] == _CONSTANT else Reference(leaf[0], leaf[1], int(leaf[2]))


def parse_node(node: Any, constants: dict[str, Any]) -> Node:
    """Return a call's operands in order, and its other keyword arguments."""
    if isinstance(node, dict) and "args" in node:
        found, keywords = [leaf for argument in node["args"] for _, leaf in leaves(argument)], dict(node["kwargs"])
    else:
        found = [leaf for _, leaf in leaves(node)]
        keywords = dict(found[0][3]) if len(found[0]) == 4 else {}
    for name in _OPERAND_KEYWORDS:
        found += [leaf for _, leaf in leaves(keywords.pop(name))] if name in keywords else []
    for position in sorted(constants, key=int):
        found.insert(int(position), plain(constants[position]))
    # What is left over belongs to layers that are not supported, which must still come up by name.
    operands = [operand(leaf) for leaf in found if _is_entry(leaf) or _is_tensor(leaf) or _is_numeric(leaf)]
    extras = [leaf for _, leaf in leaves(keywords) if _is_entry(leaf) or _is_tensor(leaf)]
    return operands + [operand(leaf) for leaf in extras], keywords
