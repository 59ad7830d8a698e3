"""A plug-in for python_layer.prototxt."""

from typing import Any

from translator import plugin


@plugin("normalise")
def normalise(layer: Any, x: Any) -> Any:
    return x / 127.5 - 1
