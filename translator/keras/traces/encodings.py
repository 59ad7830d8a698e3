"""Lowers the ops with which Discretization, CategoryEncoding and feature columns encode numbers."""

from typing import Any

import numpy as np

from nnlib.graph import ops
from translator.common.errors import TranslationError
from translator.keras.bare.arguments import as_tensor, read_integer
from translator.keras.bare.axes import expand_dims
from translator.keras.bare.casting import cast, one_hot
from translator.keras.bare.reductions import reduce_sum
from translator.keras.bare.table import BARE_OPS, Dialect
from translator.keras.lowering.table import Analysis, Call
from translator.keras.traces.scalars import split_scalar
from translator.keras.traces.table import Frame, shortcut, trace_op
from translator.keras.traces.trace import Output, TraceNode

_IS_FROM_HOST = Analysis(
    lambda source: False,
    lambda node, fact, position: (
        [node.op.on_host or (node.op.moves and any(map(fact, node.present)))] * len(node.results)
    ),
)


@trace_op("Bucketize")
def bucketize(call: Call, x: Any, boundaries: list[float]) -> Any:
    """Count the boundaries that are not above each value. So NaN is in the last bucket, as in TensorFlow."""
    bounds = call.builder.constant(call.name, np.array(boundaries, "float32"))
    values = expand_dims(call, call.as_floats(as_tensor(call, x)), -1)
    is_below = BARE_OPS[Dialect.NODE, "Less"].lower(call, values, bounds)
    above = reduce_sum(call, call.as_floats(is_below), -1)
    return cast(call, call.apply(ops.Rescale(-1, len(boundaries)), above), "int32")


@shortcut("DenseBincount")
def count_in_rows(call: Call, node: TraceNode, frame: Frame) -> Any:
    x, size, weights = node.inputs
    indices = as_tensor(call, frame.value(x))
    if indices.rank != 2 or weights.constant != []:
        raise TranslationError("only the rows of a matrix can be counted, and without weights")
    depth = read_integer("size", equal_bounds(size) or frame.value(size))
    is_binary = bool(node.attribute("binary_output"))
    if _IS_FROM_HOST(call, indices):  # a vocabulary is too deep for a one-hot array
        counts = call.apply(ops.CountIndices(depth, is_binary), indices)
    else:
        counts = call.apply(ops.Reduce(1, kind="max" if is_binary else "sum"), one_hot(call, indices, depth))
    return cast(call, counts, node.attribute("T"))


def equal_bounds(size: Output) -> float | None:
    """Return the number of bins if minlength equals maxlength, so that the largest index does not matter."""
    upper = split_scalar(size, "Minimum")
    lower = upper and split_scalar(upper[0], "Maximum")
    return upper[1] if upper and lower and lower[1] == upper[1] else None
