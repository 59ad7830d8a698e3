"""Dense layers and matrix products."""

from nnlib.graph import Tensor, ops
from translator.emit.dml.lowering import DmlLowering, check_not_batch_axis, lower
from translator.emit.dml.ops.shaping import emit_transpose


@lower.register
def _dense(op: ops.Dense, dml: DmlLowering, x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    check_not_batch_axis(op.axis, x)
    return dml.call("dense", X=x, W=kernel, b=bias)


@lower.register
def _dot(op: ops.Dot, dml: DmlLowering, a: Tensor, b: Tensor) -> Tensor:
    i, j = op.axes
    left = emit_transpose(dml, a, [*(axis for axis in range(a.rank) if axis != i), i])
    right = emit_transpose(dml, b, [0, j, *(axis for axis in range(1, b.rank) if axis != j)])
    return dml.call("matmul", A=left, B=right, size=a.shape[i])


@lower.register
def _matmul(op: ops.Matmul, dml: DmlLowering, a: Tensor, b: Tensor) -> Tensor:
    b = emit_transpose(dml, b, [*range(b.rank - 2), b.rank - 1, b.rank - 2]) if op.transpose_b else b
    a, b = (dml.view(x, (None, *x.shape[-2:])) for x in (a, b))  # a row for each matrix
    return dml.call("matmul", (None, a.shape[1], b.shape[2]), A=a, B=b, size=a.shape[2])
