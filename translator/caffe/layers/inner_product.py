"""Layers with blobs, other than convolution."""

import math

from nnlib.graph import ops
from nnlib.graph.core import Tensor
from nnlib.graph.ops.normalization import Averaging
from translator.caffe.files.schema import Message
from translator.caffe.lowering.fillers import constant
from translator.caffe.lowering.parameters import Wanted
from translator.caffe.lowering.table import LayerCall, Sizes, axis_in, lowers, number, positive
from translator.common.errors import TranslationError


@lowers("InnerProduct")
def inner_product(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.inner_product_param
    axis, units = axis_in(x, settings), positive(settings, "num_output")
    shape = (units, math.prod(call.sizes(x)[axis:]))
    kernel, bias = call.params(
        Wanted("kernel", shape[::-1] if settings.transpose else shape, settings.weight_filler),
        Wanted("bias", (units,), settings.bias_filler) if settings.bias_term else None,
    )
    # The blob stays as stored: `transpose` exists so that two layers can share it.
    kernel = call.apply(ops.Transpose((1, 0)), kernel) if settings.transpose else kernel
    return call.apply(ops.Dense(-1 if axis == x.rank - 1 else axis), x, kernel, bias)


@lowers("Embed")
def embed(call: LayerCall, indices: Tensor) -> Tensor:
    settings = call.spec.embed_param
    rows, units = positive(settings, "input_dim"), positive(settings, "num_output")
    table, bias = call.params(
        Wanted("kernel", (rows, units), settings.weight_filler),
        Wanted("bias", (units,), settings.bias_filler) if settings.bias_term else None,
    )
    y = call.apply(ops.Embedding(), indices, table)
    return call.apply(ops.Shift(indices.rank), y, bias) if bias else y


@lowers("BatchNorm")
def batch_norm(call: LayerCall, x: Tensor) -> Tensor:
    settings, channels = call.spec.batch_norm_param, call.sizes(x)[1:2]
    shapes = {"moving_mean": channels, "moving_variance": channels, "count": (1,)}
    mean, variance, count = call.params(*(Wanted(role, shape, constant(0), False) for role, shape in shapes.items()))
    training = not settings.use_global_stats if settings.HasField("use_global_stats") else call.training
    op = ops.BatchNorm(
        1, number(settings, "eps"), Averaging(number(settings, "moving_average_fraction")), training=training
    )
    return call.apply(op, x, mean, variance, None, None, count)


def _span(call: LayerCall, settings: Message, x: Tensor, operand: Tensor | None) -> tuple[int, Sizes]:
    """Return the axis at which Scale or Bias starts, and the sizes that it covers."""
    sizes = call.sizes(x)
    axis = axis_in(x, settings) if (operand.rank if operand else settings.num_axes) else 0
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
    axis, shape = _span(call, settings, x, factor)
    learned, bias = call.params(
        None if factor else Wanted("scale", shape, settings.filler if settings.HasField("filler") else constant(1)),
        Wanted("bias", shape, settings.bias_filler) if settings.bias_term else None,
    )
    return call.apply(ops.Scale(axis), x, factor or learned, bias)


@lowers("Bias")
def bias(call: LayerCall, x: Tensor, term: Tensor | None = None) -> Tensor:
    axis, shape = _span(call, call.spec.bias_param, x, term)
    (learned,) = call.params(None if term else Wanted("bias", shape, call.spec.bias_param.filler))
    return call.apply(ops.Shift(axis), x, term or learned)


@lowers("PReLU")
def prelu(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.prelu_param
    filler = settings.filler if settings.HasField("filler") else constant(0.25)
    return call.apply(
        ops.Prelu(), x, *call.params(Wanted("slope", () if settings.channel_shared else call.sizes(x)[1:2], filler))
    )
