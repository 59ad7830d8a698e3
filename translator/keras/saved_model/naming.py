"""Names the layers in a trace after their scopes, as briefly as keeps them apart."""

import posixpath
from collections import Counter
from collections.abc import Collection

from translator.keras.traces.trace import Trace, nested_scopes


def _scopes_of(trace: Trace) -> list[str]:
    """Return every scope that holds a node, each after those around it."""
    layers = {node.layer for node in trace.all_nodes()}
    return sorted({scope for layer in layers for scope in nested_scopes(layer)})


def name_scopes(trace: Trace, outer: str = "", unique: Collection[str] | None = None) -> dict[str, str]:
    """Name a scope by its last part if that is `unique`, and else put the name of the scope around it in front.

    `outer` is the name of the layer whose trace this is. By default, unique is what this trace has once.
    """
    scopes = _scopes_of(trace)
    if unique is None:
        unique = {part for part, count in Counter(map(posixpath.basename, scopes)).items() if count == 1}
    names = {"": outer}
    for scope in scopes:
        around, part = posixpath.split(scope)
        names[scope] = part if part in unique else posixpath.join(names.get(around, around), part)
    del names[""]
    return names
