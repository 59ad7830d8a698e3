"""Lowers bare ops: the functions that a model calls outside any layer. Each family's module registers its own."""

from typing import Any

# Importing them fills the table.
from translator.keras.bare import (  # noqa: F401
    arithmetic,
    axes,
    casting,
    crossentropy,
    filling,
    functions,
    gathering,
    images,
    joining,
    logic,
    masking,
    padding,
    products,
    reductions,
    reshaping,
    sampling,
    slicing,
    spectra,
)
from translator.keras.bare.node_def import read_attributes
from translator.keras.bare.table import BARE_OPS, BareOp, Dialect, apply_bare_op
from translator.keras.files.era import Era

__all__ = ["BARE_OPS", "SPELLINGS", "BareOp", "Dialect", "apply_bare_op", "recognize_op"]

SPELLINGS: dict[str, tuple[str, ...]] = {
    op: tuple(dict.fromkeys(name for (_, name), bare_op in BARE_OPS.items() if bare_op.op == op))
    for op in sorted({bare_op.op for bare_op in BARE_OPS.values()})
}
"""Each op's short name, and the names by which files spell it."""


def recognize_op(kind: str, config: dict[str, Any], era: Era) -> tuple[str, dict[str, Any]] | None:
    """Return the kind and the options of a bare op, or None for a layer."""
    if kind in ("TFOpLambda", "SlicingOpLambda"):
        dialect = Dialect.FUNCTION
        name = config["function"]
        settings = {}
    elif kind == "TensorFlowOpLayer":
        dialect = Dialect.NODE
        name = config["node_def"]["op"]
        settings = read_attributes(config["node_def"])
    elif era.version >= (3,) and _is_keras_op(kind, config):
        dialect = Dialect.KERAS
        name = kind
        settings = config
    else:
        return None
    if (dialect, name) not in BARE_OPS:
        return f"the bare op {name}" if dialect is Dialect.KERAS else f"{kind} ({name})", {}
    return f"op {BARE_OPS[dialect, name].op}", {"spelling": (dialect, name), "settings": settings}


def _is_keras_op(kind: str, config: dict[str, Any]) -> bool:
    """Whether an entry of Keras 3 is an op, and not a layer.

    In HDF5 only the missing `trainable` tells the op Add from the layer. InputLayer lacks it too, but has a dtype.
    """
    return "trainable" not in config and ("dtype" not in config or (Dialect.KERAS, kind) in BARE_OPS)
