"""Reads the attributes of a TensorFlowOpLayer's NodeDef, a protocol buffer that is written as JSON."""

import base64
from collections.abc import Callable
from typing import Any

_TYPE_NAMES = {"half": "float16", "float": "float32", "double": "float64"}


def _type_name(saved: str) -> str:
    name = saved.removeprefix("DT_").lower()
    return _TYPE_NAMES.get(name, name)


_READERS: dict[str, Callable[[Any], Any]] = {
    "b": bool,
    "i": int,
    "f": float,
    "s": lambda saved: base64.b64decode(saved).decode(errors="replace"),
    "type": _type_name,
    "list": lambda saved: [_read_value({field: item}) for field, items in saved.items() for item in items],
}


def _read_value(saved: dict[str, Any]) -> Any:
    return next((read(saved[field]) for field, read in _READERS.items() if field in saved), saved)


def read_attributes(node_def: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes by name, without TensorFlow's internal ones, which start with an underscore."""
    return {key: _read_value(saved) for key, saved in node_def.get("attr", {}).items() if not key.startswith("_")}
