"""Replaces the patterns of ops that TensorFlow and Keras write for dropout and normalisation by one op each.

These are the layers whose training trace differs from their inference trace. The new ops say so in `training`.
"""

import math
import operator
import posixpath
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from nnlib.graph import ops
from translator.keras.traces.trace import VARIABLE, Output, Trace, TraceNode, both_orders

DROPOUT = "Dropout"
BATCH_NORM = "BatchNorm"
STANDARDIZE = "Standardize"
FUSED_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
ADDS = ("Add", "AddV2")

_ARITHMETIC: dict[str, Callable[..., float]] = {
    **dict.fromkeys(ADDS, operator.add),
    "Sub": operator.sub,
    "Mul": operator.mul,
    "RealDiv": lambda a, b: a / b if b else math.nan,
}
_UNSEEDED = {
    **dict.fromkeys(("StatelessRandomUniform", "StatelessRandomUniformV2"), "RandomUniform"),
    **dict.fromkeys(("StatelessRandomNormal", "StatelessRandomNormalV2"), "RandomStandardNormal"),
}
_REGROUPING = ("Reshape", "Squeeze", "ExpandDims")


def replace_patterns(trace: Trace) -> None:
    """Replace the patterns in place, and remove from `trace.writes` the updates that the new ops make themselves."""
    averages = {average.statistic: average for write in trace.writes if (average := _read_moving_average(write))}
    for node in trace.nodes:
        if node.op in _UNSEEDED:  # its other inputs come from the state of Keras's generator
            node.replace_by(_UNSEEDED[node.op], node.inputs[:1], dtype=node.attribute("dtype"))
        elif node.op in FUSED_BATCH_NORMS and len(node.inputs) == 5:
            _replace_fused_batch_norm(node, averages)
        elif node.op in ADDS:
            _replace_normalization(node, averages)
        elif node.op in ("Mul", "SelectV2"):
            _replace_dropout(node)
    updated = {x.node for node in trace.nodes if node.attribute("averaging") for x in node.inputs[1:3]}
    trace.writes = [write for write in trace.writes if write.inputs[0].node not in updated]


def scalar_of(x: Output, depth: int = 4) -> float | None:
    """Return a constant number, which may be written as a little arithmetic."""
    node = x.node
    if node.op == "Cast" and str(node.attribute("DstT")).startswith("float") and node.inputs and depth:
        return scalar_of(node.inputs[0], depth - 1)
    if node.op in _ARITHMETIC and len(node.inputs) == 2 and depth:
        a, b = (scalar_of(operand, depth - 1) for operand in node.inputs)
        return None if a is None or b is None else _ARITHMETIC[node.op](a, b)
    return x.number


def split_scalar(x: Output, *kinds: str) -> tuple[Output, float] | None:
    """Return the tensor and the constant number of a commutative op."""
    for tensor, other in both_orders(x.made_by(*kinds)):
        if (number := scalar_of(other)) is not None:
            return tensor, number
    return None


def _other_factor(product: Output, factor: Output) -> Output | None:
    return next((a for a, b in both_orders(product.made_by("Mul")) if b == factor), None)


# Dropout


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
    for scaled, is_kept in readings:
        if len(comparison := is_kept.made_by("GreaterEqual")) != 2:
            continue
        noise_shape = _uniform_noise_shape(comparison[0])
        rate = scalar_of(comparison[1])
        parts = split_scalar(scaled, "Mul")
        if len(quotient := scaled.made_by("RealDiv")) == 2 and (divisor := scalar_of(quotient[1])):
            parts = quotient[0], 1 / divisor
        if noise_shape and rate and parts and math.isclose(parts[1] * (1 - rate), 1, rel_tol=1e-5):
            node.replace_by(DROPOUT, [parts[0], noise_shape], rate=rate, training=True)
            if re.fullmatch(r"(stateless_)?dropout(_\d+)?", posixpath.basename(node.layer)):
                node.layer = posixpath.dirname(node.layer)
            return


# Normalisation


class _MovingAverage(NamedTuple):
    statistic: Output
    variable: Output
    momentum: float


def _read_moving_average(write: TraceNode) -> _MovingAverage | None:
    if len(write.inputs) != 2:
        return None
    variable, value = write.inputs
    if write.op == "AssignSubVariableOp":  # variable -= (variable - statistic) * (1 - momentum)
        parts = split_scalar(value, "Mul")
        if parts and len(difference := parts[0].made_by("Sub")) == 2 and difference[0] == variable:
            return _MovingAverage(difference[1].below(*_REGROUPING), variable, 1 - parts[1])
    elif write.op == "AssignVariableOp":
        if value.made_by(*FUSED_BATCH_NORMS)[2 + value.position :][:1] == [variable]:
            return _MovingAverage(value, variable, 1 - value.node.attribute("exponential_avg_factor", 1.0))
        for kept, added in both_orders(value.made_by(*ADDS)):
            old = split_scalar(kept, "Mul")
            new = split_scalar(added, "Mul")
            if old and new and old[0] == variable and math.isclose(old[1] + new[1], 1, rel_tol=1e-6):
                return _MovingAverage(new[0].below(*_REGROUPING), variable, old[1])
    return None


def _averaging(mean: _MovingAverage, corrections: tuple[float, ...]) -> ops.Averaging:
    return ops.Averaging(round(mean.momentum, 7), corrections)  # which drops the rounding of float32


def _replace_fused_batch_norm(node: TraceNode, averages: dict[Output, _MovingAverage]) -> None:
    x, gamma, beta, *statistics = node.inputs
    axis = -1 if str(node.attribute("data_format", "NHWC")).endswith("C") else 1
    settings = {"axis": axis, "epsilon": node.attribute("epsilon")}
    mean, variance = (averages.get(Output(node, position)) for position in (1, 2))
    if not node.attribute("is_training", True):
        node.replace_by(BATCH_NORM, [x, *statistics, gamma, beta], **settings, training=False)
    elif mean and variance and mean.momentum == variance.momentum:
        inputs = [x, mean.variable, variance.variable, gamma, beta]
        node.replace_by(BATCH_NORM, inputs, **settings, training=True, averaging=_averaging(mean, (1,)))


class _Formula(NamedTuple):
    """The operands of tf.nn.batch_normalization, which Keras 3 and LayerNormalization spell the same way."""

    x: Output
    mean: Output
    variance: Output
    epsilon: float
    gamma: Output | None
    beta: Output | None


def _read_shift(shift: Output, gain: Output) -> tuple[Output, Output | None] | None:
    """Return the mean and beta of `beta - mean * gain`."""
    if len(difference := shift.made_by("Sub")) == 2 and (mean := _other_factor(difference[1], gain)):
        return mean, difference[0]
    for product, beta in [(shift, None), *both_orders(shift.made_by(*ADDS))]:
        if (negated := _other_factor(product, gain)) and negated.made_by("Neg"):
            return negated.node.inputs[0], beta
    return None


def _read_formula(node: TraceNode) -> _Formula | None:
    """Read `x * gain + (beta - mean * gain)`, where gain is `rsqrt(variance + epsilon) * gamma`."""
    for scaled, shift in both_orders(node.inputs):
        for x, gain in both_orders(scaled.made_by("Mul")):
            for inverse, gamma in [(gain, None), *both_orders(gain.made_by("Mul"))]:
                spread = inverse.made_by("Rsqrt") and split_scalar(inverse.node.inputs[0], *ADDS)
                if spread and (parts := _read_shift(shift, gain)):
                    return _Formula(x, parts[0], *spread, gamma, parts[1])
    return None


def _axes_of_moments(x: Output, mean: Output, variance: Output) -> Output | None:
    """Return the axes over which `mean` and `variance` are those of `x`, with the axes kept."""
    means = mean.made_by("Mean")
    variances = variance.made_by("Mean")
    if len(means) != 2 or len(variances) != 2 or not all(y.node.attribute("keep_dims") for y in (mean, variance)):
        return None
    squares = variances[0]
    pair = squares.node.inputs[0].made_by("Sub") if squares.made_by("Square") else squares.made_by("SquaredDifference")
    is_centered = len(pair) == 2 and pair[0] == means[0] == x and pair[1].below("StopGradient") == mean
    return means[1] if is_centered and means[1].constant == variances[1].constant is not None else None


def _channel_axis(vectors: list[Output]) -> int | None:
    """Return the axis, counted from the end, along which all these vectors are broadcast."""
    shapes = [vector.node.inputs[-1].constant if vector.made_by("Reshape") else [-1] for vector in vectors]
    if not isinstance(shapes[0], list) or any(shape != shapes[0] for shape in shapes):
        return None
    axes = [axis - len(shapes[0]) for axis, size in enumerate(shapes[0]) if size != 1]
    return axes[0] if len(axes) == 1 else None


def _replace_normalization(node: TraceNode, averages: dict[Output, _MovingAverage]) -> None:
    formula = _read_formula(node)
    if not formula:
        return
    if axes := _axes_of_moments(*formula[:3]):
        _replace_layer_norm(node, formula, axes)
        return
    learned = [vector for vector in (formula.gamma, formula.beta) if vector]
    axis = _channel_axis([formula.mean, formula.variance, *learned])
    learned = [vector.below("Reshape") for vector in learned]
    statistics = [formula.mean.below("Reshape"), formula.variance.below("Reshape")]
    settings: dict[str, Any] = {"axis": axis, "epsilon": formula.epsilon, "training": False}
    settings["has_gamma"] = bool(formula.gamma)
    mean, variance = (averages.get(statistic.below("Squeeze")) for statistic in statistics)
    if mean and variance and mean.momentum == variance.momentum:
        if not (axes := _axes_of_moments(formula.x, mean.statistic, variance.statistic)):
            return
        statistics = [mean.variable, variance.variable]
        settings |= {"training": True, "averaging": _averaging(mean, ()), "batch_axes": axes.constant}
    if axis is not None and all(_is_vector(vector) for vector in (*statistics, *learned)):
        node.replace_by(BATCH_NORM, [formula.x, *statistics, *learned], **settings)


def _is_vector(x: Output) -> bool:
    return x.node.op == VARIABLE and len(x.node.attributes["variable"].array.shape) == 1


def _replace_layer_norm(node: TraceNode, formula: _Formula, axes: Output) -> None:
    y = TraceNode(STANDARDIZE, node.name, [formula.x, axes], {"epsilon": formula.epsilon}, layer=node.layer)
    for op, operand in ("Mul", formula.gamma), ("AddV2", formula.beta):
        if operand:
            y = TraceNode(op, node.name, [Output(y), operand], layer=node.layer)
    node.replace_by(y.op, y.inputs, **y.attributes)
