"""Normalisations, softmax and reductions: ops that work along some axes of their input."""

from dataclasses import asdict

from nnlib.graph import Tensor, ops
from nnlib.training import layer_of
from translator.common.errors import TranslationError
from translator.emit.dml.lowering import (
    DmlLowering,
    Expression,
    check_not_batch_axis,
    columns_of,
    count_elements,
    lower,
)
from translator.emit.dml.ops.shaping import emit_transpose


@lower.register
def _batch_norm(op: ops.BatchNorm, dml: DmlLowering, x: Tensor, *vectors: Tensor | None) -> Tensor:
    check_not_batch_axis(op.axis, x)
    named = dict(zip(op.operands[1:], vectors, strict=False))
    inner = count_elements(x.shape[op.axis % x.rank + 1 :])
    mode = dml.training_argument(op, layer_of(dml.node.present[1].name))
    return dml.call("batch_norm", X=x, **named, inner=inner, epsilon=op.epsilon, training=mode)


@lower.register
def _lrn(op: ops.Lrn, dml: DmlLowering, x: Tensor) -> Tensor:
    size = (x.shape[1], count_elements(x.shape[2:]))
    window = (op.size, 1)
    if op.within_channel:
        if x.rank != 4:
            raise TranslationError(f"its input has {x.rank} axes, and within a channel DML takes four")
        size = (x.shape[2], count_elements(x.shape[3:]))
        window = (op.size, op.size)
    return dml.call("lrn", X=x, size=size, window=window, alpha=op.alpha, beta=op.beta, k=op.k)


@lower.register
def _layer_norm(op: ops.LayerNorm, dml: DmlLowering, x: Tensor, *_: Tensor | None) -> Tensor:
    axes = op.axes(x.shape)
    check_not_batch_axis(axes[0], x)
    gamma, beta = (tensor for _, tensor in dml.node.named_operands()[1:])
    inner = count_elements(x.shape[axes[-1] + 1 :])
    if gamma and beta:
        return dml.call("layer_norm", X=x, gamma=gamma, beta=beta, inner=inner, epsilon=op.epsilon)
    y = dml.call(
        "standardize", X=x, size=count_elements(x.shape[axes[0] : axes[-1] + 1]), inner=inner, epsilon=op.epsilon
    )
    y = dml.call("scale", X=y, factor=gamma, inner=inner) if gamma else y
    return dml.call("shift", X=y, b=beta, inner=inner) if beta else y


@lower.register
def _along_axes(op: ops.AlongAxis | ops.Sparsemax, dml: DmlLowering, x: Tensor) -> Tensor:
    axes = sorted(op.axes(x.shape)) if isinstance(op, ops.AlongAxis) else [x.rank - 1]
    # Bring the axes together, behind the first of them.
    order = [*range(axes[0]), *axes, *(axis for axis in range(axes[0], x.rank) if axis not in axes)]
    x = emit_transpose(dml, x, order)
    inner = count_elements(x.shape[axes[0] + len(axes) :])
    size: object = count_elements(x.shape[max(axes[0], 1) : axes[0] + len(axes)])
    if axes[0] == 0:
        size = Expression(f"nrow({{}}) * {size}".removesuffix(" * 1"), (x,))
    if isinstance(op, ops.Reduce):
        columns = columns_of(dml.node.results[0])
        return dml.call("reduce", X=x, kind=op.kind, size=size, inner=inner, columns=columns)
    options = {name: value for name, value in asdict(op).items() if name != "axis"}
    y = dml.call(op.name, x.shape, X=x, size=size, inner=inner, **options)
    return emit_transpose(dml, y, [order.index(axis) for axis in range(x.rank)])
