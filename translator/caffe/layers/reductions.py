"""Reduction and ArgMax."""

from nnlib.graph import Tensor, ops
from translator.caffe.files.schema import enum_name
from translator.caffe.lowering.fields import read_axis, read_float, read_positive_int
from translator.caffe.lowering.table import LayerCall, axes_from, lowers
from translator.common.errors import TranslationError


@lowers("Reduction")
def reduction(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.reduction_param
    operation = enum_name(settings, "operation")
    axes = axes_from(read_axis(x, settings), x)
    if operation == "ASUM":
        x = call.apply(ops.Absolute(), x)
    elif operation == "SUMSQ":
        x = call.apply(ops.Power(2.0), x)
    total = call.apply(ops.Reduce(axes, kind="mean" if operation == "MEAN" else "sum"), x)
    return call.rescale(total, read_float(settings, "coeff"))


@lowers("ArgMax")
def arg_max(call: LayerCall, x: Tensor) -> Tensor:
    settings = call.spec.argmax_param
    count = read_positive_int(settings, "top_k")
    if settings.HasField("axis"):
        axis = read_axis(x, settings)
        indices = call.apply(ops.TopK(count, axis, last_wins=True), x)
        return _gather_top_values(call, x, indices, axis) if settings.out_max_val else indices
    rows = call.apply(ops.Reshape((1, -1)), x)
    y = call.apply(ops.TopK(count, 2, last_wins=True), rows)
    if settings.out_max_val:
        y = call.apply(ops.Concat(1), y, _gather_top_values(call, rows, y, 2))
    if x.rank <= 3:
        return y
    trailing_ones = (1,) * (x.rank - 3)  # Caffe keeps the bottom's rank
    return call.apply(ops.Reshape((0, 0, *trailing_ones)), y)


def _gather_top_values(call: LayerCall, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Return the largest values along `axis`, whose positions are `indices`."""
    if call.sizes(indices)[axis] == 1:
        return call.apply(ops.Reduce(axis, kind="max", keepdims=True), x)
    if x.shape[axis] is None:
        raise TranslationError("out_max_val with a top_k above 1 is not implemented along the batch. Change the axis")
    # Both become (..., k or 1, ..., size).
    one_hot = call.apply(ops.OneHot(call.sizes(x)[axis]), indices)
    order = [*range(x.rank), axis]
    order[axis] = x.rank
    rows = call.apply(ops.Transpose(tuple(order)), call.apply(ops.Reshape((1,), x.rank), x))
    # Not a product, which an infinite value elsewhere in the row would turn into NaN.
    return call.apply(ops.Reduce(kind="sum"), call.apply(ops.Where(), one_hot, rows, one_hot))
