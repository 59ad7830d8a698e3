"""Activation layers, Softmax and Dropout."""

from nnlib.graph import Tensor, ops
from translator.caffe.lowering.fields import read_axis, read_float
from translator.caffe.lowering.fillers import read_filler
from translator.caffe.lowering.parameters import ParamRequest
from translator.caffe.lowering.table import LayerCall, lowers
from translator.common.errors import TranslationError
from translator.common.floats import shortest_decimal

_WITHOUT_SETTINGS = {"AbsVal": ops.Absolute(), "BNLL": ops.Softplus(), "Sigmoid": ops.Sigmoid(), "TanH": ops.Tanh()}


@lowers(*_WITHOUT_SETTINGS)
def plain_activation(call: LayerCall, x: Tensor) -> Tensor:
    return call.apply(_WITHOUT_SETTINGS[call.spec.type], x)


@lowers("ReLU")
def relu(call: LayerCall, x: Tensor) -> Tensor:
    return call.apply(ops.Relu(slope=read_float(call.spec.relu_param, "negative_slope")), x)


@lowers("ReLU6")
def relu6(call: LayerCall, x: Tensor) -> Tensor:
    slope = read_float(call.spec.relu6_param, "negative_slope")
    if slope < 0:
        raise TranslationError(f"negative_slope is {slope}. Set it to at least 0")
    return call.apply(ops.Relu(slope, ceiling=6.0), x)


@lowers("PReLU")
def prelu(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.prelu_param
    shape = () if settings.channel_shared else call.sizes(x)[1:2]
    (slope,) = call.request_params(ParamRequest("slope", shape, read_filler(settings, "filler", default=0.25)))
    return call.apply(ops.Prelu(), x, slope)


@lowers("ELU")
def elu(call: LayerCall, x: Tensor) -> Tensor:
    return call.apply(ops.Elu(read_float(call.spec.elu_param, "alpha")), x)


@lowers("Clip")
def clip(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.clip_param
    if not (settings.HasField("min") and settings.HasField("max") and settings.min <= settings.max):
        raise TranslationError("it needs a min, and a max that is no smaller. Set both")
    return call.apply(ops.Clip(read_float(settings, "min"), read_float(settings, "max")), x)


@lowers("Threshold")
def threshold(call: LayerCall, x: Tensor) -> Tensor:
    return call.apply(ops.Compare(">", read_float(call.spec.threshold_param, "threshold")), x)


@lowers("Swish")
def swish(call: LayerCall, x: Tensor) -> Tensor:
    beta = read_float(call.spec.swish_param, "beta")
    if beta == 1:
        return call.apply(ops.Silu(), x)
    return call.apply(ops.Multiply(), x, call.apply(ops.Sigmoid(), call.rescale(x, beta)))


@lowers("Softmax")
def softmax(call: LayerCall, x: Tensor) -> Tensor:
    axis = read_axis(x, call.spec.softmax_param)
    return call.apply(ops.Softmax(-1 if axis == x.rank - 1 else axis), x)


@lowers("Dropout")
def dropout(call: LayerCall, x: Tensor) -> Tensor:
    rate = read_float(call.spec.dropout_param, "dropout_ratio")
    if not 0 <= rate < 1:
        raise TranslationError(f"dropout_ratio is {rate}. Set it to at least 0 and below 1")
    training = True if call.spec.dropout_param.sample_weights_test else call.training  # Bayesian SegNet
    y = x if training is False else call.apply(ops.Dropout(rate, training=training), x)
    # Without scale_train, training only masks and inference scales. Both are 1 - rate times the usual result.
    return y if call.spec.dropout_param.scale_train else call.rescale(y, shortest_decimal("dropout_ratio", 1 - rate))
