"""Replaces the patterns of ops that TensorFlow and Keras write for dropout by one op, and drops the seeds of draws."""

import math
import posixpath
import re
from collections import Counter

from translator.keras.traces.scalars import ADDS, scalar_of, split_scalar
from translator.keras.traces.trace import Output, Trace, TraceNode, both_orders

DROPOUT = "Dropout"

_UNSEEDED = {
    **dict.fromkeys(("StatelessRandomUniform", "StatelessRandomUniformV2"), "RandomUniform"),
    **dict.fromkeys(("StatelessRandomNormal", "StatelessRandomNormalV2"), "RandomStandardNormal"),
}
_ROUNDING = {"float16": 4e-3}


def replace_noise(trace: Trace) -> None:
    for node in trace.all_nodes():
        if node.op in _UNSEEDED:  # its other inputs come from the state of Keras's generator
            node.replace_by(_UNSEEDED[node.op], node.inputs[:1], dtype=node.attribute("dtype"))
        elif node.op in ("Mul", "SelectV2"):
            _replace_dropout(node)
    _move_dropout_off_ones(trace)


def is_ones_like(ones: Output, x: Output) -> bool:
    if len(arguments := ones.made_by("Fill")) == 2:
        return arguments[0].made_by("Shape") == [x] and scalar_of(arguments[1]) == 1
    return ones.made_by("OnesLike") == [x]


def _move_dropout_off_ones(trace: Trace) -> None:
    """Turn `x * dropout(ones)`, as recurrent layers write it, into `dropout(x) * ones`, unless the mask is shared."""
    nodes = list(trace.all_nodes())
    readers = Counter([*trace.outputs, *(x for node in nodes for x in node.inputs)])
    for node in nodes:
        for x, mask in both_orders(Output(node).made_by("Mul")):
            if mask.made_by(DROPOUT) and readers[mask] == 1 and is_ones_like(mask.node.inputs[0], x):
                node.inputs = [mask if each == x else mask.node.inputs[0] for each in node.inputs]
                mask.node.inputs[0] = x
                break


def _uniform_noise_shape(x: Output) -> Output | None:
    """Return the shape of random numbers from 0 to 1."""
    for kinds, neutral in ((ADDS, 0), (("Mul",), 1)):
        if (parts := split_scalar(x, *kinds)) and parts[1] == neutral:
            x = parts[0]
    return next(iter(x.made_by("RandomUniform")), None)


def _replace_dropout(node: TraceNode) -> None:
    if node.op == "Mul":
        readings = [(scaled, mask.below("Cast")) for scaled, mask in both_orders(node.inputs)]
    elif len(node.inputs) == 3 and scalar_of(node.inputs[2]) == 0:
        readings = [(node.inputs[1], node.inputs[0])]
    else:
        return
    tolerance = _ROUNDING.get(str(node.attribute("T")), 1e-5)
    for scaled, is_kept in readings:
        if len(comparison := is_kept.made_by("GreaterEqual")) != 2:
            continue
        noise_shape = _uniform_noise_shape(comparison[0])
        rate = scalar_of(comparison[1])
        parts = split_scalar(scaled, "Mul")
        quotient = scaled.made_by("RealDiv")
        if len(quotient) == 2 and (divisor := scalar_of(quotient[1])):
            parts = quotient[0], 1 / divisor
        if noise_shape and rate and parts and math.isclose(parts[1] * (1 - rate), 1, rel_tol=tolerance):
            node.replace_by(DROPOUT, [parts[0], noise_shape], rate=rate, training=True)
            if re.fullmatch(r"(stateless_)?dropout(_\d+)?", posixpath.basename(node.layer)):
                node.layer = posixpath.dirname(node.layer)
            return
