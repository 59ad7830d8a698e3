"""Element-wise functions of several tensors. DML broadcasts only along rows or columns, so the rest is spelled out."""

import functools
from collections.abc import Sequence

from nnlib.common import DType, Shape
from nnlib.graph import Param, Tensor, ops
from translator.emit.dml.lowering import Cells, Code, DmlLowering, cells, lower


def _as_run(to: DmlLowering, operand: Tensor, axis: int | None = None, full: Shape | None = None) -> tuple[Cells, int]:
    """Return `operand` as the middle of (outer, size, inner) in `full` or the node's result, and `inner`.

    Its axes meet the result's from `axis` on, or else the last ones. It is repeated along any that it skips.
    """
    full = to.node.results[0].shape if full is None else full
    axis = len(full) - operand.rank if axis is None else axis % len(full)
    own = (1,) * axis + operand.shape + (1,) * (len(full) - axis - operand.rank)
    long_axes = [i for i, size in enumerate(own) if size != 1]
    if not long_axes:
        return Cells(operand), cells(full[1:])
    start, stop = max(long_axes[0], 1), long_axes[-1] + 1
    shape, wanted = tuple(size or other for size, other in zip(own, full, strict=True))[start:stop], full[start:stop]
    if shape != wanted:
        operand = to.call("repeat", (own[0], *wanted), X=to.view(operand, (own[0], *shape)), shape=shape, to=wanted)
    return Cells(operand), cells(full[stop:])


def _fills(operand: Tensor, shape: Shape) -> bool:
    return operand.shape[1:] == shape[1:] and operand.rank == len(shape) and operand.shape[:1] in (shape[:1], (None,))


def stretched(to: DmlLowering, operand: Tensor, like: Tensor, shape: Shape | None = None) -> Tensor:
    """Broadcast `operand` to `shape`, by default that of the node's result, which has as many rows as `like`."""
    shape = to.node.results[0].shape if shape is None else shape
    if _fills(operand, shape):
        return operand
    run, inner = _as_run(to, operand, full=shape)
    rows = shape[0] or Code("nrow({})", (like,))
    return to.call("broadcast", shape, X=run, rows=rows, columns=cells(shape[1:]), inner=inner)


def _all_stretched(to: DmlLowering, xs: Sequence[Tensor]) -> list[Tensor]:
    like = max(xs, key=lambda x: (x.rank, x.batched))
    return [stretched(to, x, like) for x in xs]


def _with_smaller(to: DmlLowering, routine: str, role: str, xs: Sequence[Tensor]) -> Tensor | None:
    """Combine a full tensor with a smaller one, without enlarging that."""
    shape = to.node.results[0].shape
    if len(xs) != 2 or _fills(xs[0], shape) == _fills(xs[1], shape):
        return None
    smaller, full = sorted(xs, key=lambda x: _fills(x, shape))
    run, inner = _as_run(to, smaller)
    return to.call(routine, X=full, **{role: run}, inner=inner)


@lower.register
def _add(op: ops.Add, to: DmlLowering, *xs: Tensor) -> Tensor:
    if not op.weights and (shifted := _with_smaller(to, "shift", "b", xs)):
        return shifted
    factors = ["" if weight == 1 else f"{weight!r} * " for weight in op.weights or [1] * len(xs)]
    text = " + ".join(f"{factor}{{{i}}}" for i, factor in enumerate(factors)).replace("+ -", "- ")
    return to.formula(text, [factor + "{dout}" for factor in factors], *_all_stretched(to, xs))


@lower.register
def _multiply(op: ops.Multiply, to: DmlLowering, *xs: Tensor) -> Tensor:
    if scaled := _with_smaller(to, "scale", "factor", xs):
        return scaled
    # A pair at a time, or each factor's gradient would name all the others.
    gradients = ["{dout} * {1}", "{dout} * {0}"]
    return functools.reduce(lambda a, b: to.formula("{0} * {1}", gradients, a, b), _all_stretched(to, xs))


@lower.register
def _subtract(op: ops.Subtract, to: DmlLowering, *xs: Tensor) -> Tensor:
    return to.formula("{0} - {1}", ["{dout}", "-{dout}"], *_all_stretched(to, xs))


@lower.register
def _divide(op: ops.Divide, to: DmlLowering, *xs: Tensor) -> Tensor:
    return to.formula("{0} / {1}", ["{dout} / {1}", "-{dout} * {y} / {1}"], *_all_stretched(to, xs))


@lower.register
def _mod(op: ops.Mod, to: DmlLowering, *xs: Tensor) -> Tensor:
    a, b = _all_stretched(to, xs)
    return to.call("mod", A=a, B=_divisor(to, b))


@lower.register
def _floor_divide(op: ops.FloorDivide, to: DmlLowering, *xs: Tensor) -> Tensor:
    a, b = _all_stretched(to, xs)
    return to.formula("floor({0} / {1})", [], a, _divisor(to, b))


def _divisor(to: DmlLowering, b: Tensor) -> Tensor:
    given = to.node.present[1]
    is_never_zero = isinstance(given, Param) and given.value.all()
    return b if given.dtype is not DType.INTEGER or is_never_zero else to.call("check_divisor", X=b)


@lower.register
def _extreme(op: ops.Maximum | ops.Minimum, to: DmlLowering, *xs: Tensor) -> Tensor:
    return functools.reduce(lambda a, b: to.call(op.name, A=a, B=b), _all_stretched(to, xs))


@lower.register
def _where(op: ops.Where, to: DmlLowering, *xs: Tensor) -> Tensor:
    return to.call("where", **dict(zip(("condition", "A", "B"), _all_stretched(to, xs), strict=True)))


@lower.register
def _scale(op: ops.Scale, to: DmlLowering, x: Tensor, factor: Tensor, bias: Tensor | None = None) -> Tensor:
    run, inner = _as_run(to, factor, op.axis)
    y = to.call("scale", X=x, factor=run, inner=inner)
    return _shift(ops.Shift(op.axis), to, y, bias) if bias else y


@lower.register
def _shift(op: ops.Shift, to: DmlLowering, x: Tensor, bias: Tensor) -> Tensor:
    run, inner = _as_run(to, bias, op.axis)
    return to.call("shift", X=x, b=run, inner=inner)


@lower.register
def _prelu(op: ops.Prelu, to: DmlLowering, x: Tensor, slope: Tensor) -> Tensor:
    run, inner = _as_run(to, slope, 1)
    return to.call("prelu", X=x, slope=run, inner=inner)
