"""Replaces the patterns of ops that TensorFlow and Keras write for batch and layer normalisation by one op each."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from nnlib.graph import ops
from translator.keras.traces.scalars import ADDS, split_scalar
from translator.keras.traces.trace import VARIABLE, Output, Trace, TraceNode, both_orders

BATCH_NORM = "BatchNorm"
STANDARDIZE = "Standardize"
FUSED_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")

_REGROUPING = ("Reshape", "Squeeze", "ExpandDims")


def replace_normalizations(trace: Trace) -> None:
    """Replace them in place, and remove from `trace.writes` the updates that a batch norm now makes itself."""
    averages = {average.statistic: average for write in trace.writes if (average := _read_moving_average(write))}
    for node in reversed(trace.nodes):  # so that a formula is seen whole, before its parts
        if node.op in FUSED_BATCH_NORMS and len(node.inputs) == 5:
            _replace_fused_batch_norm(node, averages)
        elif node.op in (*ADDS, "Mul", "RealDiv"):
            for formula in _read_formulas(Output(node)):
                if _replace_formula(node, formula, averages):
                    break
    updated = {x.node for node in trace.nodes if node.attribute("averaging") for x in node.inputs[1:3]}
    trace.writes = [write for write in trace.writes if write.inputs[0].node not in updated]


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
        difference = parts[0].made_by("Sub") if parts else []
        if parts and len(difference) == 2 and difference[0] == variable:
            return _MovingAverage(difference[1].below(*_REGROUPING), variable, 1 - parts[1])
    elif write.op == "AssignVariableOp":
        # A fused op's results 1 and 2 are the new values of its inputs 3 and 4.
        if value.made_by(*FUSED_BATCH_NORMS)[2 + value.position :][:1] == [variable]:
            return _MovingAverage(value, variable, 1 - value.node.attribute("exponential_avg_factor", 1.0))
        for kept, added in both_orders(value.made_by(*ADDS)):
            old = split_scalar(kept, "Mul")
            new = split_scalar(added, "Mul")
            if old and new and old[0] == variable and math.isclose(old[1] + new[1], 1, rel_tol=1e-6):
                return _MovingAverage(new[0].below(*_REGROUPING), variable, old[1])
    return None


def _averaging(mean: _MovingAverage, corrections: tuple[float, ...]) -> ops.Averaging:
    momentum = round(mean.momentum, 7)  # which drops the rounding of float32
    return ops.Averaging(momentum=momentum, corrections=corrections)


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
    """The operands of `(x - mean) / sqrt(variance + epsilon) * gamma + beta`."""

    x: Output
    mean: Output
    variance: Output
    epsilon: float
    gamma: Output | None
    beta: Output | None


def _other_factor(product: Output, factor: Output) -> Output | None:
    return next((a for a, b in both_orders(product.made_by("Mul")) if b == factor), None)


def _read_spread(x: Output, root: str) -> tuple[Output, float] | None:
    """Return the variance and epsilon under a root."""
    return next((split_scalar(operand, *ADDS) for operand in x.made_by(root)), None)


def _read_products(y: Output) -> Iterator[tuple[Output, Output, tuple[Output, float], Output | None]]:
    """Read `x * gain`, where gain is `rsqrt(variance + epsilon) * gamma`. Yield x, gain, the spread and gamma."""
    for x, gain in both_orders(y.made_by("Mul")):
        for inverse, gamma in [(gain, None), *both_orders(gain.made_by("Mul"))]:
            if spread := _read_spread(inverse, "Rsqrt"):
                yield x, gain, spread, gamma


def _read_shift(shift: Output, gain: Output) -> tuple[Output, Output | None] | None:
    """Return the mean and beta of `beta - mean * gain`."""
    difference = shift.made_by("Sub")
    if len(difference) == 2 and (mean := _other_factor(difference[1], gain)):
        return mean, difference[0]
    for product, beta in [(shift, None), *both_orders(shift.made_by(*ADDS))]:
        if (negated := _other_factor(product, gain)) and negated.made_by("Neg"):
            return negated.node.inputs[0], beta
    return None


def _read_formulas(y: Output) -> Iterator[_Formula]:
    """Yield each way in which `y` reads as a normalisation. The mean is subtracted before the product, or after it."""
    for scaled, shift in [*both_orders(y.made_by(*ADDS)), (y, None)]:
        for x, gain, spread, gamma in _read_products(scaled):
            if shift and (parts := _read_shift(shift, gain)):
                yield _Formula(x, parts[0], *spread, gamma, parts[1])
            if len(centered := x.made_by("Sub")) == 2:
                yield _Formula(centered[0], centered[1], *spread, gamma, shift)
    quotient = y.made_by("RealDiv")
    if len(quotient) == 2 and (deviation := _read_spread(quotient[1], "Sqrt")):
        centered = quotient[0].made_by("Sub")
        if len(centered) == 2:
            yield _Formula(centered[0], centered[1], *deviation, None, None)


def _operand_of_mean(mean: Output, axes: Any) -> Output | None:
    """Return the tensor of which this is the mean over these axes, with the axes kept."""
    inputs = mean.made_by("Mean")
    return inputs[0] if len(inputs) == 2 and mean.node.attribute("keep_dims") and inputs[1].constant == axes else None


def _axes_of_moments(x: Output, mean: Output, variance: Output) -> Output | None:
    """Return the axes over which `mean` and `variance` are those of `x`."""
    axes = mean.node.inputs[-1] if mean.made_by("Mean") else None
    if not axes or axes.constant is None or _operand_of_mean(mean, axes.constant) != x:
        return None

    def is_centered(pair: list[Output]) -> bool:
        return len(pair) == 2 and pair[0] == x and pair[1].below("StopGradient") == mean

    # Newer versions take out the square of the deviations' mean, which is only rounding, and clip at zero.
    clipped = split_scalar(variance, "Maximum")
    if clipped and clipped[1] == 0 and clipped[0].made_by("Sub"):
        variance, correction = clipped[0].node.inputs
        deviations = correction.made_by("Square") and _operand_of_mean(correction.node.inputs[0], axes.constant)
        if not deviations or not is_centered(deviations.made_by("Sub")):
            return None
    if not (squares := _operand_of_mean(variance, axes.constant)):
        return None
    pair = squares.node.inputs[0].made_by("Sub") if squares.made_by("Square") else squares.made_by("SquaredDifference")
    return axes if is_centered(pair) else None


def _channel_axis(vectors: list[Output]) -> int | None:
    """Return the axis, counted from the end, along which all these vectors are broadcast."""
    shapes = [vector.node.inputs[-1].constant if vector.made_by("Reshape") else [-1] for vector in vectors]
    if not isinstance(shapes[0], list) or any(shape != shapes[0] for shape in shapes):
        return None
    axes = [axis - len(shapes[0]) for axis, size in enumerate(shapes[0]) if size != 1]
    return axes[0] if len(axes) == 1 else None


def _replace_formula(node: TraceNode, formula: _Formula, averages: dict[Output, _MovingAverage]) -> bool:
    if axes := _axes_of_moments(formula.x, formula.mean, formula.variance):
        _replace_layer_norm(node, formula, axes)
        return True
    learned = [vector for vector in (formula.gamma, formula.beta) if vector]
    axis = _channel_axis([formula.mean, formula.variance, *learned])
    learned = [vector.below("Reshape") for vector in learned]
    statistics = [formula.mean.below("Reshape"), formula.variance.below("Reshape")]
    settings: dict[str, Any] = {"axis": axis, "epsilon": formula.epsilon, "training": False}
    settings["has_gamma"] = bool(formula.gamma)
    mean, variance = (averages.get(statistic.below("Squeeze")) for statistic in statistics)
    if mean and variance and mean.momentum == variance.momentum:
        if not (axes := _axes_of_moments(formula.x, mean.statistic, variance.statistic)):
            return False
        statistics = [mean.variable, variance.variable]
        settings |= {"training": True, "averaging": _averaging(mean, ()), "batch_axes": axes.constant}
    is_learning = any(x.node.op == VARIABLE and x.node.variable.trainable for x in statistics)
    if axis is None or is_learning or not all(_is_vector(vector) for vector in (*statistics, *learned)):
        return False
    node.replace_by(BATCH_NORM, [formula.x, *statistics, *learned], **settings)
    return True


def _is_vector(x: Output) -> bool:
    return x.node.op == VARIABLE and len(x.node.variable.array.shape) == 1


def _replace_layer_norm(node: TraceNode, formula: _Formula, axes: Output) -> None:
    y = TraceNode(STANDARDIZE, node.name, [formula.x, axes], {"epsilon": formula.epsilon}, layer=node.layer)
    for op, operand in ("Mul", formula.gamma), ("AddV2", formula.beta):
        if operand:
            y = TraceNode(op, node.name, [Output(y), operand], layer=node.layer)
    node.replace_by(y.op, y.inputs, **y.attributes)
