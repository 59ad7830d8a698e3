"""Functions that a model calls outside any layer, in their three spellings. A file per family fills the table."""

from typing import Any

# Importing them fills the table.
from translator.keras.bare import (  # noqa: F401
    arithmetic,
    axes,
    casting,
    filling,
    functions,
    images,
    joining,
    logic,
    products,
    reductions,
    slicing,
)
from translator.keras.bare.node_def import read_attributes
from translator.keras.bare.table import BARE_OPS, Dialect
from translator.keras.files.era import Era

SPELLINGS: dict[str, tuple[str, ...]] = {
    op: tuple(dict.fromkeys(name for (_, name), bare_op in BARE_OPS.items() if bare_op.op == op))
    for op in sorted({bare_op.op for bare_op in BARE_OPS.values()})
}
"""Each op's short name, and the names by which files spell it."""


def recognize_op(kind: str, config: dict[str, Any], era: Era) -> tuple[str, dict[str, Any]] | None:
    """Return the kind and the options of a bare op, or None for a layer."""
    if kind in ("TFOpLambda", "SlicingOpLambda"):
        dialect, name, settings = Dialect.FUNCTION, config["function"], {}
    elif kind == "TensorFlowOpLayer":
        dialect, name, settings = Dialect.NODE, config["node_def"]["op"], read_attributes(config["node_def"])
    elif era.version >= (3,) and _is_keras_op(kind, config):
        dialect, name, settings = Dialect.KERAS, kind, config
    else:
        return None
    if (dialect, name) not in BARE_OPS:
        return f"the bare op {name}" if dialect is Dialect.KERAS else f"{kind} ({name})", {}
    return f"op {BARE_OPS[dialect, name].op}", {"spelling": (dialect, name), "settings": settings}


def _is_keras_op(kind: str, config: dict[str, Any]) -> bool:
    """In HDF5 only the missing `trainable` tells the op Add from the layer. InputLayer lacks it, but has a dtype."""
    return "trainable" not in config and ("dtype" not in config or (Dialect.KERAS, kind) in BARE_OPS)
