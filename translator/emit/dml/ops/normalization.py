"""Ops that read whole lines of their input: products and normalisations."""

from dataclasses import asdict

from nnlib.graph import Tensor, ops
from nnlib.training import layer_of
from translator.common.errors import TranslationError
from translator.emit.dml.lowering import Code, DmlLowering, cells, lower
from translator.emit.dml.ops.shaping import transposed


def _check_not_first(axis: int, x: Tensor) -> None:
    if axis % x.rank == 0:
        raise TranslationError("its axis is the batch, which DML cannot express. Cut the network with --outputs")


@lower.register
def _dense(op: ops.Dense, to: DmlLowering, x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    _check_not_first(op.axis, x)
    return to.call("dense", X=x, W=kernel, b=bias)


@lower.register
def _dot(op: ops.Dot, to: DmlLowering, a: Tensor, b: Tensor) -> Tensor:
    i, j = op.axes
    left = transposed(to, a, [*(axis for axis in range(a.rank) if axis != i), i])
    right = transposed(to, b, [0, j, *(axis for axis in range(1, b.rank) if axis != j)])
    return to.call("matmul", A=left, B=right, size=a.shape[i])


@lower.register
def _matmul(op: ops.Matmul, to: DmlLowering, a: Tensor, b: Tensor) -> Tensor:
    b = transposed(to, b, [*range(b.rank - 2), b.rank - 1, b.rank - 2]) if op.transpose_b else b
    a, b = (to.view(x, (None, *x.shape[-2:])) for x in (a, b))  # a row for each matrix
    return to.call("matmul", (None, a.shape[1], b.shape[2]), A=a, B=b, size=a.shape[2])


@lower.register
def _causal(op: ops.Causal, to: DmlLowering, x: Tensor) -> Tensor:
    _check_not_first(-2, x)
    return to.call("causal", X=x, queries=x.shape[-2], keys=x.shape[-1], fill=op.fill)


@lower.register
def _batch_norm(op: ops.BatchNorm, to: DmlLowering, x: Tensor, *vectors: Tensor | None) -> Tensor:
    _check_not_first(op.axis, x)
    named = dict(zip(op.operands[1:], vectors, strict=False))
    inner = cells(x.shape[op.axis % x.rank + 1 :])
    mode = to.mode(op, layer_of(to.node.present[1].name))
    return to.call("batch_norm", X=x, **named, inner=inner, epsilon=op.epsilon, training=mode)


@lower.register
def _lrn(op: ops.Lrn, to: DmlLowering, x: Tensor) -> Tensor:
    size, window = (x.shape[1], cells(x.shape[2:])), (op.size, 1)
    if op.within_channel:
        if x.rank != 4:
            raise TranslationError(f"its input has {x.rank} axes, and within a channel DML takes four")
        size, window = (x.shape[2], cells(x.shape[3:])), (op.size, op.size)
    return to.call("lrn", X=x, size=size, window=window, alpha=op.alpha, beta=op.beta, k=op.k)


@lower.register
def _layer_norm(op: ops.LayerNorm, to: DmlLowering, x: Tensor, *_: Tensor | None) -> Tensor:
    axes = op.axes(x.shape)
    _check_not_first(axes[0], x)
    gamma, beta = (tensor for _, tensor in to.node.named_operands()[1:])
    inner = cells(x.shape[axes[-1] + 1 :])
    if gamma and beta:
        return to.call("layer_norm", X=x, gamma=gamma, beta=beta, inner=inner, epsilon=op.epsilon)
    y = to.call("standardize", X=x, size=cells(x.shape[axes[0] : axes[-1] + 1]), inner=inner, epsilon=op.epsilon)
    y = to.call("scale", X=y, factor=gamma, inner=inner) if gamma else y
    return to.call("shift", X=y, b=beta, inner=inner) if beta else y


@lower.register
def _along_axes(op: ops.AlongAxis | ops.Sparsemax, to: DmlLowering, x: Tensor) -> Tensor:
    axes = sorted(op.axes(x.shape)) if isinstance(op, ops.AlongAxis) else [x.rank - 1]
    # Bring the axes together, behind the first of them.
    order = [*range(axes[0]), *axes, *(axis for axis in range(axes[0], x.rank) if axis not in axes)]
    x = transposed(to, x, order)
    inner = cells(x.shape[axes[0] + len(axes) :])
    size: object = cells(x.shape[max(axes[0], 1) : axes[0] + len(axes)])
    if axes[0] == 0:
        size = Code(f"nrow({{}}) * {size}".removesuffix(" * 1"), (x,))
    if isinstance(op, ops.Reduce):
        columns = cells(to.node.results[0].shape[1:])
        return to.call("reduce", X=x, kind=op.kind, size=size, inner=inner, columns=columns)
    options = {name: value for name, value in asdict(op).items() if name != "axis"}
    y = to.call(op.name, x.shape, X=x, size=size, inner=inner, **options)
    return transposed(to, y, [order.index(axis) for axis in range(x.rank)])
