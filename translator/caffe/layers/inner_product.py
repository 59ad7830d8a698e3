"""InnerProduct and Embed."""

import math

from nnlib.graph import Tensor, ops
from translator.caffe.lowering.fields import read_axis, read_positive_int
from translator.caffe.lowering.parameters import ParamRequest
from translator.caffe.lowering.table import LayerCall, lowers


@lowers("InnerProduct")
def inner_product(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.inner_product_param
    axis = read_axis(x, settings)
    units = read_positive_int(settings, "num_output")
    shape = (units, math.prod(call.sizes(x)[axis:]))
    kernel, bias = call.request_params(
        ParamRequest("kernel", shape[::-1] if settings.transpose else shape, settings.weight_filler),
        ParamRequest("bias", (units,), settings.bias_filler) if settings.bias_term else None,
    )
    # The blob stays as stored: `transpose` exists so that two layers can share it.
    if settings.transpose:
        kernel = call.apply(ops.Transpose((1, 0)), kernel)
    return call.apply(ops.Dense(-1 if axis == x.rank - 1 else axis), x, kernel, bias)


@lowers("Embed")
def embed(call: LayerCall, indices: Tensor) -> Tensor:
    settings = call.spec.embed_param
    rows = read_positive_int(settings, "input_dim")
    units = read_positive_int(settings, "num_output")
    table, bias = call.request_params(
        ParamRequest("kernel", (rows, units), settings.weight_filler),
        ParamRequest("bias", (units,), settings.bias_filler) if settings.bias_term else None,
    )
    y = call.apply(ops.Embedding(), indices, table)
    return call.apply(ops.Shift(indices.rank), y, bias) if bias else y
