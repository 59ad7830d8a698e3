"""Parses the saved calls of a layer: Keras 1 and 2 lists, TensorFlow op layers, and Keras 3 objects.

A call's arguments are a structure: nested lists and dicts whose leaves are tensors and constants.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from nnlib.common import Array, Shape
from translator.common import limits

_CONSTANT = "_CONSTANT_VALUE"


class Reference(NamedTuple):
    """A saved pointer to one result of one call of a layer."""

    layer: str
    call: int
    tensor: int


def unwrap_objects(value: Any) -> Any:
    """Unwrap the objects in which Keras stores tuples, arrays and slices."""
    if isinstance(value, list):
        return [unwrap_objects(item) for item in value]
    if isinstance(value, dict):
        kind = value.get("class_name")
        if kind == "__tuple__":
            items = value.get("items", value.get("config"))
            return [*unwrap_objects(items["value"] if isinstance(items, dict) else items)]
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


def _is_history_entry(value: Any) -> bool:
    """Whether it is a saved [layer, call, tensor] list, which may end in the call's keywords."""
    return isinstance(value, list) and len(value) in (3, 4) and isinstance(value[0], str) and isinstance(value[1], int)


def _is_numeric(value: Any) -> bool:
    return all(map(_is_numeric, value)) if isinstance(value, list) else isinstance(value, int | float)


def array_of(value: Any) -> Array | None:
    """Convert a number or a rectangular list of numbers to an array, and return None for anything else.

    NumPy alone would also take text and null.
    """
    try:
        array = np.array(value, "float64") if _is_numeric(value) else np.empty(0)
    except ValueError:
        return None
    return array if array.size and array.ndim <= limits.AXES else None


def parse_structure(value: Any) -> Any:
    """Parse saved arguments into lists and dicts, with a Reference for each tensor."""
    value = unwrap_objects(value)
    if isinstance(value, dict) and value.get("class_name") == "__keras_tensor__":
        (value,) = history_entries(value["config"]["keras_history"])
    if _is_history_entry(value):
        if value[0] == _CONSTANT:
            return parse_structure(value[2])
        return Reference(value[0], value[1], operator.index(value[2]))
    if isinstance(value, dict):
        if "keras_history" in value:
            raise TypeError("a tensor has lost its class")
        return {key: parse_structure(item) for key, item in value.items()}
    return list(map(parse_structure, value)) if isinstance(value, list) else value


def iter_leaves(value: Any, key: str | None = None) -> Iterator[tuple[str | None, Any]]:
    """Yield the leaves of a structure in Keras's order, each with its dict key if it has one. An array is one leaf."""
    if isinstance(value, dict):
        for name in sorted(value):
            yield from iter_leaves(value[name], name)
    elif isinstance(value, list) and not _is_numeric(value):
        for item in value:
            yield from iter_leaves(item, key)
    else:
        yield key, value


def find_leaves(kind: type[Any], value: Any) -> list[Any]:
    """Return the leaves of a structure that are instances of `kind`."""
    return [leaf for _, leaf in iter_leaves(value) if isinstance(leaf, kind)]


def map_leaves(kind: type[Any], change: Callable[[Any], Any], value: Any) -> Any:
    """Return a copy of a structure, with `change` applied to each leaf that is an instance of `kind`."""
    if isinstance(value, dict):
        return {key: map_leaves(kind, change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [map_leaves(kind, change, item) for item in value]
    return change(value) if isinstance(value, kind) else value


def operands_of(positional: list[Any]) -> list[Any]:
    """Return the tensors and the arrays among a call's arguments."""
    return [leaf for argument in positional if argument is not None for _, leaf in iter_leaves(argument)]


def own_keywords(keywords: dict[str, Any]) -> list[str]:
    """Return the names of the keywords that a call sets, without those that every layer takes."""
    given = (key for key, value in keywords.items() if any(leaf is not None for _, leaf in iter_leaves(value)))
    return [key for key in given if key not in ("training", "name", "mask")]


def saved_input_shapes(entry: dict[str, Any]) -> list[Shape]:
    """Return the shapes of a layer's inputs, where its first call or its build config records them in the usual way."""
    try:
        nodes = entry.get("inbound_nodes")
        if nodes and isinstance(nodes[0], dict):
            arguments = [each if isinstance(each, list) else [each] for each in unwrap_objects(nodes[0]["args"])]
            shapes = [x["config"]["shape"] for argument in arguments for x in argument]
        else:
            saved = unwrap_objects(entry["build_config"]["input_shape"])
            shapes = saved if isinstance(saved[0], list) else [saved]
        is_plain = all(len(shape) <= limits.AXES and {type(n) for n in shape} <= {int, type(None)} for shape in shapes)
        return [(None, *shape[1:]) for shape in shapes] if is_plain else []
    except (LookupError, TypeError):
        return []


def history_entries(value: Any) -> list[list[Any]]:
    """Return the [layer, call, tensor] lists of a structure that holds nothing else."""
    value = unwrap_objects(value)
    if _is_history_entry(value):
        return [value]
    if not value or not isinstance(value, dict | list):
        raise TypeError(f"{value!r:.80} names no layer")
    items = [value[key] for key in sorted(value)] if isinstance(value, dict) else value
    return [entry for item in items for entry in history_entries(item)]


def parse_node(node: Any, constants: dict[str, Any] | None) -> tuple[list[Any], dict[str, Any]]:
    """Return a call's positional and keyword arguments. `constants` are those of a TensorFlowOpLayer, by position."""
    if isinstance(node, dict) and "args" in node:
        positional = [parse_structure(argument) for argument in node["args"]]
        keywords = parse_structure({**node["kwargs"]})
    else:  # one argument, each of whose entries holds the keywords
        entry = history_entries(node)[0]
        positional = [parse_structure(node)]
        keywords = parse_structure({**entry[3]}) if len(entry) == 4 else {}
    if "inputs" in keywords:
        positional.insert(0, keywords.pop("inputs"))
    if constants is not None:
        positional = find_leaves(Reference, positional)
        for position in sorted(constants, key=int):
            positional.insert(int(position), unwrap_objects(constants[position]))
    if not find_leaves(Reference, [positional, keywords]):
        raise TypeError("it reads no layer")
    return positional, keywords
