"""Recurrent layers, and ops that take or give indices."""

from dataclasses import asdict

from nnlib.graph import Tensor, ops
from translator.emit.dml.lowering import (
    DmlLowering,
    Expression,
    columns_of,
    count_elements,
    fixed_sizes,
    lower,
    size_argument,
)
from translator.emit.dml.ops.shaping import emit_slice

_ARGUMENTS = {"x": "X", "kernel": "W", "bias": "b"}


def _step_arguments(op: ops.Stepwise, dml: DmlLowering) -> dict[str, object]:
    arguments: dict[str, object] = {_ARGUMENTS.get(name, name): tensor for name, tensor in dml.node.named_operands()}
    arguments |= {name: value for name, value in asdict(op).items() if name not in ("time_first", "training")}
    if op.dropout:
        arguments |= {"training": dml.training_argument(op), **dml.new_random_stream()}
    return arguments


def _split_off_states(op: ops.Stepwise, dml: DmlLowering, y: Tensor) -> list[Tensor]:
    """Return the sequence and each final state, which follow it as further time steps."""
    steps, width = fixed_sizes(y.shape[1:])
    steps -= op.states
    states = (emit_slice(dml, y, [steps + i, 0], (1, width)) for i in range(op.states))
    return [emit_slice(dml, y, [0, 0], (steps, width)), *states]


@lower.register
def _recurrent(op: ops.Recurrent, dml: DmlLowering, *operands: Tensor | None) -> list[Tensor]:
    """Emit one call, and slice its result: the final states follow the sequence as further time steps."""
    rows, middle, units = dml.node.results[0].shape
    arguments = _step_arguments(op, dml)
    if op.time_first:
        y = dml.call(op.name, (None, middle, units), **arguments, streams=middle)
        ends = [Expression(f"nrow({{}}) - {left}".removesuffix(" - 0"), (y,)) for left in range(op.states, -1, -1)]
        return [dml.call("slice_rows", y.shape, X=y, start=a, end=b) for a, b in zip([0, *ends], ends, strict=False)]
    (steps,) = fixed_sizes((middle,))
    return _split_off_states(op, dml, dml.call(op.name, (rows, steps + op.states, units), **arguments))


@lower.register
def _conv_lstm(op: ops.ConvLstm, dml: DmlLowering, x: Tensor, kernel: Tensor, *others: Tensor | None) -> list[Tensor]:
    steps, *state = fixed_sizes(dml.node.results[0].shape[1:])
    shape = (x.shape[0], steps + op.states, count_elements(tuple(state)))
    y = dml.call(op.name, shape, **_step_arguments(op, dml), size=x.shape[2:-1], window=kernel.shape[2:])
    return _split_off_states(op, dml, y)


@lower.register
def _embedding(op: ops.Embedding, dml: DmlLowering, indices: Tensor, table: Tensor) -> Tensor:
    return dml.call("embedding", indices=indices, W=table)


@lower.register
def _gather(op: ops.Gather, dml: DmlLowering, x: Tensor, indices: Tensor) -> Tensor:
    axis = op.axis % x.rank
    own_axes = indices.shape[op.batch_axes :]
    return dml.call(
        "gather",
        X=x,
        indices=indices,
        size=size_argument(x, axis),
        inner=count_elements(x.shape[axis + 1 :]),
        count=Expression("length({})", (indices,)) if None in own_axes else count_elements(own_axes),
        columns=columns_of(dml.node.results[0]),
    )


@lower.register
def _axis_size(op: ops.AxisSize, dml: DmlLowering, like: Tensor) -> Tensor:
    return dml.formula(f"as.matrix({like.shape[op.axis] or 'nrow({0})'})", [], like)


@lower.register
def _top_k(op: ops.TopK, dml: DmlLowering, x: Tensor) -> Tensor:
    axis = op.axis % x.rank
    size = size_argument(x, axis)
    inner = count_elements(x.shape[axis + 1 :])
    columns = columns_of(dml.node.results[0])
    y = dml.call("top_k", X=x, size=size, inner=inner, k=op.k, last_wins=op.last_wins, columns=columns)
    return dml.call("check_exact", X=y) if op.integers else y  # which stops at NaN
