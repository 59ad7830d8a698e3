"""Layers without blobs that keep their bottom's shape."""

from translator.caffe.lowering import Call, axis_in, lowers, number
from translator.caffe.schema import enum_name
from translator.errors import TranslationError
from translator.floats import as_typed
from translator.graph import ops
from translator.graph.core import Tensor
from translator.graph.shapes import unify

_PLAIN = {"AbsVal": ops.Absolute(), "Sigmoid": ops.Sigmoid(), "TanH": ops.Tanh()}


@lowers(*_PLAIN)
def plain(call: Call, x: Tensor) -> Tensor:
    return call.apply(_PLAIN[call.spec.type], x)


@lowers("ReLU")
def relu(call: Call, x: Tensor) -> Tensor:
    return call.apply(ops.Relu(slope=number(call.spec.relu_param, "negative_slope")), x)


@lowers("ELU")
def elu(call: Call, x: Tensor) -> Tensor:
    return call.apply(ops.Elu(number(call.spec.elu_param, "alpha")), x)


@lowers("Power")
def power(call: Call, x: Tensor) -> Tensor:
    exponent, scale, shift = (number(call.spec.power_param, name) for name in ("power", "scale", "shift"))
    return call.apply(ops.Rescale(scale, shift) if exponent == 1 else ops.Power(exponent, scale, shift), x)


@lowers("Softmax")
def softmax(call: Call, x: Tensor) -> Tensor:
    axis = axis_in(x, call.spec.softmax_param)
    return call.apply(ops.Softmax(-1 if axis == x.rank - 1 else axis), x)


@lowers("Dropout")
def dropout(call: Call, x: Tensor) -> Tensor:
    rate = number(call.spec.dropout_param, "dropout_ratio")
    if not 0 <= rate < 1:
        raise TranslationError(f"dropout_ratio is {rate}. Set it to at least 0 and below 1")
    return x if call.training is False else call.apply(ops.Dropout(rate, training=call.training), x)


@lowers("Eltwise")
def eltwise(call: Call, first: Tensor, second: Tensor, *rest: Tensor) -> Tensor:
    settings, bottoms = call.spec.eltwise_param, (first, second, *rest)
    unify(*map(call.sizes, bottoms))
    operation, weights = enum_name(settings, "operation"), tuple(as_typed("coeff", value) for value in settings.coeff)
    if weights and (len(weights) != len(bottoms) or operation == "PROD"):
        raise TranslationError(f"coeff is {list(weights)}. Give one for each bottom, and only with SUM")
    if operation == "SUM":
        return call.apply(ops.Add(weights if set(weights) - {1} else None), *bottoms)
    # In a tie for the maximum, the second bottom takes the gradient before the first.
    return (
        call.apply(ops.Multiply(), *bottoms) if operation == "PROD" else call.apply(ops.Maximum(), second, first, *rest)
    )
