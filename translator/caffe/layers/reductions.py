"""Layers that read whole axes: Reduction, ArgMax, MVN and SSD's Normalize."""

from nnlib.graph import ops
from nnlib.graph.core import Tensor
from translator.caffe.files.schema import enum_name
from translator.caffe.lowering.fillers import constant
from translator.caffe.lowering.parameters import Wanted
from translator.caffe.lowering.table import LayerCall, axis_in, lowers, number, positive
from translator.common.errors import TranslationError

# Keeps the slope of the root finite on a constant channel. It is near the smallest float32, so it changes no result.
_LEAST_VARIANCE = 1e-37


def _axes_from(start: int, x: Tensor) -> int | tuple[int, ...]:
    if start >= x.rank:
        raise ValueError(f"it works on the axes from {start} on, but its bottom has {x.rank}")
    return start if start == x.rank - 1 else tuple(range(start, x.rank))


@lowers("Reduction")
def reduction(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.reduction_param
    operation, axes = enum_name(settings, "operation"), _axes_from(axis_in(x, settings), x)
    if term := {"ASUM": ops.Absolute(), "SUMSQ": ops.Power(2.0)}.get(operation):
        x = call.apply(term, x)
    total = call.apply(ops.Reduce(axes, kind="mean" if operation == "MEAN" else "sum"), x)
    return call.rescaled(total, number(settings, "coeff"))


@lowers("MVN")
def mvn(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.mvn_param
    mean = ops.Reduce(_axes_from(1 if settings.across_channels else 2, x), kind="mean", keepdims=True)
    centered = call.apply(ops.Subtract(), x, call.apply(mean, x))
    if not settings.normalize_variance:
        return centered
    variance = call.apply(mean, call.apply(ops.Power(2.0), centered))
    deviation = call.apply(ops.Power(0.5, shift=_LEAST_VARIANCE), variance)
    return call.apply(ops.Divide(), centered, call.rescaled(deviation, shift=number(settings, "eps")))


@lowers("Normalize")
def normalize(call: LayerCall, x: Tensor) -> Tensor:
    settings, axes = call.spec.norm_param, _axes_from(1, x)
    filler = settings.scale_filler if settings.HasField("scale_filler") else constant(1)
    (scale,) = call.params(Wanted("scale", () if settings.channel_shared else call.sizes(x)[1:2], filler))
    total = ops.Reduce(axes if settings.across_spatial else 1, kind="sum", keepdims=True)
    squares = call.apply(total, call.apply(ops.Power(2.0), x))
    inverse_length = call.apply(ops.Power(-0.5, shift=number(settings, "eps")), squares)
    return call.apply(ops.Scale(), call.apply(ops.Multiply(), x, inverse_length), scale)


@lowers("ArgMax")
def arg_max(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.argmax_param
    count = positive(settings, "top_k")
    if settings.HasField("axis"):
        axis = axis_in(x, settings)
        places = call.apply(ops.TopK(count, axis, last_wins=True), x)
        return _values_at(call, x, places, axis) if settings.out_max_val else places
    lines = call.apply(ops.Reshape((1, -1)), x)
    y = call.apply(ops.TopK(count, 2, last_wins=True), lines)
    if settings.out_max_val:
        y = call.apply(ops.Concat(1), y, _values_at(call, lines, y, 2))
    return call.apply(ops.Reshape((0, 0, *(1,) * (x.rank - 3))), y) if x.rank > 3 else y


def _values_at(call: LayerCall, x: Tensor, places: Tensor, axis: int) -> Tensor:
    """Return the largest values along `axis`, whose positions are `places`."""
    if call.sizes(places)[axis] == 1:
        return call.apply(ops.Reduce(axis, kind="max", keepdims=True), x)
    if x.shape[axis] is None:
        raise TranslationError("out_max_val with a top_k above 1 is not implemented along the batch. Change the axis")
    # Both become (..., k or 1, ..., size).
    chosen = call.apply(ops.OneHot(call.sizes(x)[axis]), places)
    order = [*range(x.rank), axis]
    order[axis] = x.rank
    lines = call.apply(ops.Transpose(tuple(order)), call.apply(ops.Reshape((1,), x.rank), x))
    # Not a product, which an infinite value elsewhere in the line would turn into NaN.
    return call.apply(ops.Reduce(kind="sum"), call.apply(ops.Where(), chosen, lines, chosen))
