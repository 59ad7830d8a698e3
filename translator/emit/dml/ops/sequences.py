"""Recurrent layers, and ops that take or give positions."""

from dataclasses import asdict

from nnlib.graph import Tensor, ops
from translator.emit.dml.lowering import Code, DmlLowering, cells, lower, sizes
from translator.emit.dml.ops.shaping import region

_ARGUMENTS = {"x": "X", "kernel": "W", "bias": "b"}


@lower.register
def _recurrent(op: ops.Recurrent, to: DmlLowering, *operands: Tensor | None) -> list[Tensor]:
    """A call has one result, so the last states follow the sequence as further steps."""
    named = {_ARGUMENTS.get(name, name): tensor for name, tensor in to.node.named_operands()}
    rows, middle, units = to.node.results[0].shape
    options = {name: value for name, value in asdict(op).items() if name not in ("time_first", "training")}
    options |= {"training": to.mode(op), **to.randomness()} if op.dropout else {}
    if op.time_first:
        y = to.call(op.name, (None, middle, units), **named, **options, streams=middle)
        ends = [Code(f"nrow({{}}) - {left}".removesuffix(" - 0"), (y,)) for left in range(op.states, -1, -1)]
        return [to.call("slice_rows", y.shape, X=y, start=a, end=b) for a, b in zip([0, *ends], ends, strict=False)]
    (steps,) = sizes((middle,))
    y = to.call(op.name, (rows, steps + op.states, units), **named, **options)
    return [
        region(to, y, [0, 0], (steps, units)),
        *(region(to, y, [steps + i, 0], (1, units)) for i in range(op.states)),
    ]


@lower.register
def _embedding(op: ops.Embedding, to: DmlLowering, indices: Tensor, table: Tensor) -> Tensor:
    return to.call("embedding", indices=indices, W=table)


@lower.register
def _top_k(op: ops.TopK, to: DmlLowering, x: Tensor) -> Tensor:
    axis, options = op.axis % x.rank, {"k": op.k, "last_wins": op.last_wins}
    size, columns = x.shape[axis] or Code("nrow({})", (x,)), cells(to.node.results[0].shape[1:])
    y = to.call("top_k", X=x, size=size, inner=cells(x.shape[axis + 1 :]), **options, columns=columns)
    return to.call("check_exact", X=y) if op.integers else y  # which stops at NaN
