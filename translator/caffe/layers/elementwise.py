"""Layers without blobs that keep their bottom's shape."""

import math

from nnlib.graph import ops
from nnlib.graph.core import Tensor
from nnlib.graph.shape_rules import unify
from translator.caffe.files.schema import Message, enum_name
from translator.caffe.lowering.table import LayerCall, axis_in, lowers, number
from translator.common.errors import TranslationError
from translator.common.floats import shortest_decimal

_PLAIN = {"AbsVal": ops.Absolute(), "BNLL": ops.Softplus(), "Sigmoid": ops.Sigmoid(), "TanH": ops.Tanh()}


@lowers(*_PLAIN)
def plain(call: LayerCall, x: Tensor) -> Tensor:
    return call.apply(_PLAIN[call.spec.type], x)


@lowers("ReLU")
def relu(call: LayerCall, x: Tensor) -> Tensor:
    return call.apply(ops.Relu(slope=number(call.spec.relu_param, "negative_slope")), x)


@lowers("ReLU6")
def relu6(call: LayerCall, x: Tensor) -> Tensor:
    if (slope := number(call.spec.relu6_param, "negative_slope")) < 0:
        raise TranslationError(f"negative_slope is {slope}. Set it to at least 0")
    return call.apply(ops.Relu(slope, ceiling=6.0), x)


@lowers("Clip")
def clip(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.clip_param
    if not (settings.HasField("min") and settings.HasField("max") and settings.min <= settings.max):
        raise TranslationError("it needs a min, and a max that is no smaller. Set both")
    return call.apply(ops.Clip(number(settings, "min"), number(settings, "max")), x)


@lowers("Threshold")
def threshold(call: LayerCall, x: Tensor) -> Tensor:
    return call.apply(ops.Compare(">", number(call.spec.threshold_param, "threshold")), x)


@lowers("Swish")
def swish(call: LayerCall, x: Tensor) -> Tensor:
    if (beta := number(call.spec.swish_param, "beta")) == 1:
        return call.apply(ops.Silu(), x)
    return call.apply(ops.Multiply(), x, call.apply(ops.Sigmoid(), call.rescaled(x, beta)))


def _log_of_base(settings: Message) -> float:
    if (base := number(settings, "base")) != -1 and (base <= 0 or base == 1):
        raise TranslationError(f"base is {base}. Set it to a positive number other than 1, or to -1 for e")
    return 1.0 if base == -1 else math.log(base)


@lowers("Exp")
def exp(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.exp_param
    scale, shift = (number(settings, name) * _log_of_base(settings) for name in ("scale", "shift"))
    return call.apply(ops.Exp(), call.rescaled(x, scale, shift))


@lowers("Log")
def log(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.log_param
    natural = call.apply(ops.Log(), call.rescaled(x, number(settings, "scale"), number(settings, "shift")))
    return call.rescaled(natural, 1 / _log_of_base(settings))


@lowers("ELU")
def elu(call: LayerCall, x: Tensor) -> Tensor:
    return call.apply(ops.Elu(number(call.spec.elu_param, "alpha")), x)


@lowers("Power")
def power(call: LayerCall, x: Tensor) -> Tensor:
    exponent, scale, shift = (number(call.spec.power_param, name) for name in ("power", "scale", "shift"))
    return call.apply(ops.Rescale(scale, shift) if exponent == 1 else ops.Power(exponent, scale, shift), x)


@lowers("Softmax")
def softmax(call: LayerCall, x: Tensor) -> Tensor:
    axis = axis_in(x, call.spec.softmax_param)
    return call.apply(ops.Softmax(-1 if axis == x.rank - 1 else axis), x)


@lowers("Dropout")
def dropout(call: LayerCall, x: Tensor) -> Tensor:
    rate = number(call.spec.dropout_param, "dropout_ratio")
    if not 0 <= rate < 1:
        raise TranslationError(f"dropout_ratio is {rate}. Set it to at least 0 and below 1")
    return x if call.training is False else call.apply(ops.Dropout(rate, training=call.training), x)


@lowers("Eltwise")
def eltwise(call: LayerCall, first: Tensor, second: Tensor, *rest: Tensor) -> Tensor:
    settings, bottoms = call.spec.eltwise_param, (first, second, *rest)
    unify(*map(call.sizes, bottoms))
    operation, weights = (
        enum_name(settings, "operation"),
        tuple(shortest_decimal("coeff", value) for value in settings.coeff),
    )
    if weights and (len(weights) != len(bottoms) or operation == "PROD"):
        raise TranslationError(f"coeff is {list(weights)}. Give one for each bottom, and only with SUM")
    if operation == "SUM":
        return call.apply(ops.Add(weights if set(weights) - {1} else None), *bottoms)
    # In a tie for the maximum, the second bottom takes the gradient before the first.
    return (
        call.apply(ops.Multiply(), *bottoms) if operation == "PROD" else call.apply(ops.Maximum(), second, first, *rest)
    )


@lowers("Axpy")
def axpy(call: LayerCall, factor: Tensor, x: Tensor, y: Tensor) -> Tensor:
    sizes = call.sizes(x)
    unify(sizes, call.sizes(y))
    if call.sizes(factor) not in (sizes[:2], sizes[:2] + (1,) * (x.rank - 2)):
        raise ValueError(f"its first bottom is {call.sizes(factor)}, but must have one value per channel of {sizes}")
    return call.apply(ops.Add(), call.apply(ops.Scale(0), x, factor), y)
