"""Elementwise arithmetic: Eltwise, Axpy, Scale, Bias, Power, Exp and Log."""

import math

from nnlib.graph import Tensor, ops, unify
from translator.caffe.files.schema import Message, enum_name
from translator.caffe.lowering.fields import read_axis, read_float, read_floats
from translator.caffe.lowering.fillers import read_filler
from translator.caffe.lowering.parameters import ParamRequest
from translator.caffe.lowering.table import LayerCall, Sizes, lowers
from translator.common.errors import TranslationError


@lowers("Eltwise")
def eltwise(call: LayerCall, first: Tensor, second: Tensor, *rest: Tensor) -> Tensor:
    settings = call.spec.eltwise_param
    bottoms = (first, second, *rest)
    unify(*map(call.sizes, bottoms))
    operation = enum_name(settings, "operation")
    weights = read_floats(settings, "coeff")
    if weights and (len(weights) != len(bottoms) or operation == "PROD"):
        raise TranslationError(f"coeff is {list(weights)}. Give one for each bottom, and only with SUM")
    if operation == "SUM":
        is_weighted = any(weight != 1 for weight in weights)
        return call.apply(ops.Add(weights if is_weighted else None), *bottoms)
    if operation == "PROD":
        return call.apply(ops.Multiply(), *bottoms)
    # In a tie for the maximum, the second bottom takes the gradient before the first.
    return call.apply(ops.Maximum(), second, first, *rest)


@lowers("Axpy")
def axpy(call: LayerCall, factor: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Lower SENet's `factor * x + y`, with a factor for each sample and channel."""
    sizes = call.sizes(x)
    unify(sizes, call.sizes(y))
    if call.sizes(factor) not in (sizes[:2], sizes[:2] + (1,) * (x.rank - 2)):
        raise ValueError(f"its first bottom is {call.sizes(factor)}, but must have one value per channel of {sizes}")
    return call.apply(ops.Add(), call.apply(ops.Scale(0), x, factor), y)


def _find_broadcast_span(call: LayerCall, settings: Message, x: Tensor, operand: Tensor | None) -> tuple[int, Sizes]:
    """Return the axis at which Scale or Bias starts, and the sizes that it covers."""
    sizes = call.sizes(x)
    is_scalar = (operand.rank if operand else settings.num_axes) == 0
    axis = 0 if is_scalar else read_axis(x, settings)
    if operand:
        if call.sizes(operand) != sizes[axis : axis + operand.rank]:
            raise ValueError(f"{call.sizes(operand)} does not match {sizes} from axis {axis} on")
        return axis, call.sizes(operand)
    if not -1 <= settings.num_axes <= x.rank - axis:
        raise TranslationError(f"num_axes is {settings.num_axes}. Set it between -1 and {x.rank - axis}")
    return axis, sizes[axis:] if settings.num_axes == -1 else sizes[axis : axis + settings.num_axes]


@lowers("Scale")
def scale(call: LayerCall, x: Tensor, factor: Tensor | None = None) -> Tensor:
    settings = call.spec.scale_param
    axis, shape = _find_broadcast_span(call, settings, x, factor)
    learned, bias = call.request_params(
        None if factor else ParamRequest("scale", shape, read_filler(settings, "filler", default=1)),
        ParamRequest("bias", shape, settings.bias_filler) if settings.bias_term else None,
    )
    return call.apply(ops.Scale(axis), x, factor or learned, bias)


@lowers("Bias")
def bias(call: LayerCall, x: Tensor, term: Tensor | None = None) -> Tensor:
    axis, shape = _find_broadcast_span(call, call.spec.bias_param, x, term)
    (learned,) = call.request_params(None if term else ParamRequest("bias", shape, call.spec.bias_param.filler))
    return call.apply(ops.Shift(axis), x, term or learned)


@lowers("Power")
def power(call: LayerCall, x: Tensor) -> Tensor:
    exponent, scale, shift = (read_float(call.spec.power_param, name) for name in ("power", "scale", "shift"))
    return call.apply(ops.Rescale(scale, shift) if exponent == 1 else ops.Power(exponent, scale, shift), x)


def _read_log_base(settings: Message) -> float:
    base = read_float(settings, "base")
    if base == -1:
        return 1.0
    if base <= 0 or base == 1:
        raise TranslationError(f"base is {base}. Set it to a positive number other than 1, or to -1 for e")
    return math.log(base)


@lowers("Exp")
def exp(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.exp_param
    scale = read_float(settings, "scale") * _read_log_base(settings)
    shift = read_float(settings, "shift") * _read_log_base(settings)
    return call.apply(ops.Exp(), call.rescale(x, scale, shift))


@lowers("Log")
def log(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.log_param
    natural = call.apply(ops.Log(), call.rescale(x, read_float(settings, "scale"), read_float(settings, "shift")))
    return call.rescale(natural, 1 / _read_log_base(settings))
