"""The ops that the rewrites of `predict` make."""

from nnlib.graph import Tensor, ops
from translator.emit.dml.lowering import DmlLowering, lower


@lower.register
def _fold(op: ops.Fold, dml: DmlLowering, kernel: Tensor, *operands: Tensor | None) -> list[Tensor]:
    named = dict(zip([*op.operands[1:-1], "b"], operands, strict=True))
    return dml.call_several(op.name, W=kernel, **named, epsilon=getattr(op, "epsilon", None))


@lower.register
def _relu_max_pool(op: ops.ReluMaxPool, dml: DmlLowering, x: Tensor) -> Tensor | list[Tensor]:
    pooled = lower(ops.MaxPool(op.window, op.stride, op.padding, op.ceil), dml, x)
    return lower(ops.Relu(op.slope, ceiling=op.ceiling), dml, pooled)
