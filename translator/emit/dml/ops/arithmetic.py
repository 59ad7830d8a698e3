"""Element-wise functions of several tensors. DML broadcasts only along rows or columns, so the rest is spelled out."""

import functools
from collections.abc import Sequence

from nnlib.common import DType, Shape
from nnlib.graph import Param, Tensor, ops
from translator.emit.dml.lowering import AnyShape, DmlLowering, Expression, count_elements, lower


def _as_broadcast_vector(
    dml: DmlLowering, operand: Tensor, axis: int | None = None, full: Shape | None = None
) -> tuple[AnyShape, int]:
    """Return `operand` as a vector along the middle axis of (outer, size, inner), and `inner`.

    That is a view of `full`, by default the shape of the node's result. The operand's axes meet those of `full` from
    `axis` on, or else the last ones. It is repeated along any that it skips.
    """
    full = dml.node.results[0].shape if full is None else full
    axis = len(full) - operand.rank if axis is None else axis % len(full)
    aligned = (1,) * axis + operand.shape + (1,) * (len(full) - axis - operand.rank)
    long_axes = [i for i, size in enumerate(aligned) if size != 1]
    if not long_axes:
        return AnyShape(operand), count_elements(full[1:])
    start, stop = max(long_axes[0], 1), long_axes[-1] + 1
    shape = tuple(size or other for size, other in zip(aligned, full, strict=True))[start:stop]
    wanted = full[start:stop]
    if shape != wanted:
        operand = dml.call(
            "repeat", (aligned[0], *wanted), X=dml.view(operand, (aligned[0], *shape)), shape=shape, to=wanted
        )
    return AnyShape(operand), count_elements(full[stop:])


def _has_full_shape(operand: Tensor, shape: Shape) -> bool:
    return operand.shape[1:] == shape[1:] and operand.rank == len(shape) and operand.shape[:1] in (shape[:1], (None,))


def broadcast_to(dml: DmlLowering, operand: Tensor, like: Tensor, shape: Shape | None = None) -> Tensor:
    """Broadcast `operand` to `shape`, by default that of the node's result, which has as many rows as `like`."""
    shape = dml.node.results[0].shape if shape is None else shape
    if _has_full_shape(operand, shape):
        return operand
    vector, inner = _as_broadcast_vector(dml, operand, full=shape)
    rows = shape[0] or Expression("nrow({})", (like,))
    return dml.call("broadcast", shape, X=vector, rows=rows, columns=count_elements(shape[1:]), inner=inner)


def _broadcast_all(dml: DmlLowering, xs: Sequence[Tensor]) -> list[Tensor]:
    # A mean over the batch may be batched too, but has one row.
    like = max(xs, key=lambda x: (x.rank, x.shape[:1] != (1,), x.batched))
    return [broadcast_to(dml, x, like) for x in xs]


def _combine_with_smaller(dml: DmlLowering, routine: str, role: str, xs: Sequence[Tensor]) -> Tensor | None:
    """Combine a full-sized tensor with a smaller one without broadcasting that, or return None for other operands."""
    shape = dml.node.results[0].shape
    if len(xs) != 2 or _has_full_shape(xs[0], shape) == _has_full_shape(xs[1], shape):
        return None
    smaller, full = sorted(xs, key=lambda x: _has_full_shape(x, shape))
    vector, inner = _as_broadcast_vector(dml, smaller)
    return dml.call(routine, X=full, **{role: vector}, inner=inner)


@lower.register
def _add(op: ops.Add, dml: DmlLowering, *xs: Tensor) -> Tensor:
    shifted = None if op.weights else _combine_with_smaller(dml, "shift", "b", xs)
    if shifted:
        return shifted
    factors = ["" if weight == 1 else f"{weight!r} * " for weight in op.weights or [1] * len(xs)]
    text = " + ".join(f"{factor}{{{i}}}" for i, factor in enumerate(factors)).replace("+ -", "- ")
    return dml.formula(text, [factor + "{dout}" for factor in factors], *_broadcast_all(dml, xs))


@lower.register
def _multiply(op: ops.Multiply, dml: DmlLowering, *xs: Tensor) -> Tensor:
    if scaled := _combine_with_smaller(dml, "scale", "factor", xs):
        return scaled
    # A pair at a time, or each factor's gradient would name all the others.
    gradients = ["{dout} * {1}", "{dout} * {0}"]
    return functools.reduce(lambda a, b: dml.formula("{0} * {1}", gradients, a, b), _broadcast_all(dml, xs))


@lower.register
def _subtract(op: ops.Subtract, dml: DmlLowering, *xs: Tensor) -> Tensor:
    return dml.formula("{0} - {1}", ["{dout}", "-{dout}"], *_broadcast_all(dml, xs))


@lower.register
def _divide(op: ops.Divide, dml: DmlLowering, *xs: Tensor) -> Tensor:
    return dml.formula("{0} / {1}", ["{dout} / {1}", "-{dout} * {y} / {1}"], *_broadcast_all(dml, xs))


@lower.register
def _function_of_two(op: ops.RaiseTo | ops.Atan2, dml: DmlLowering, *xs: Tensor) -> Tensor:
    a, b = _broadcast_all(dml, xs)
    return dml.call(op.name, A=a, B=b)


@lower.register
def _mod(op: ops.Mod, dml: DmlLowering, *xs: Tensor) -> Tensor:
    a, b = _broadcast_all(dml, xs)
    return dml.call("mod", A=a, B=_guard_divisor(dml, b))


@lower.register
def _floor_divide(op: ops.FloorDivide, dml: DmlLowering, *xs: Tensor) -> Tensor:
    a, b = _broadcast_all(dml, xs)
    return dml.formula("floor({0} / {1})", [], a, _guard_divisor(dml, b))


def _guard_divisor(dml: DmlLowering, b: Tensor) -> Tensor:
    """Append a check that stops the script at an integer division by zero, unless the divisor rules that out."""
    given = dml.node.present[1]
    is_never_zero = isinstance(given, Param) and given.value.all()
    return b if given.dtype is not DType.INTEGER or is_never_zero else dml.call("check_divisor", X=b)


@lower.register
def _extremum(op: ops.Maximum | ops.Minimum, dml: DmlLowering, *xs: Tensor) -> Tensor:
    return functools.reduce(lambda a, b: dml.call(op.name, A=a, B=b), _broadcast_all(dml, xs))


@lower.register
def _compare_tensors(op: ops.CompareTensors, dml: DmlLowering, *xs: Tensor) -> Tensor:
    return dml.formula(f"{{0}} {op.relation} {{1}}", [], *_broadcast_all(dml, xs))


@lower.register
def _where(op: ops.Where, dml: DmlLowering, *xs: Tensor) -> Tensor:
    return dml.call("where", **dict(zip(("condition", "A", "B"), _broadcast_all(dml, xs), strict=True)))


@lower.register
def _scale(op: ops.Scale, dml: DmlLowering, x: Tensor, factor: Tensor, bias: Tensor | None = None) -> Tensor:
    vector, inner = _as_broadcast_vector(dml, factor, op.axis)
    y = dml.call("scale", X=x, factor=vector, inner=inner)
    return _shift(ops.Shift(op.axis), dml, y, bias) if bias else y


@lower.register
def _shift(op: ops.Shift, dml: DmlLowering, x: Tensor, bias: Tensor) -> Tensor:
    vector, inner = _as_broadcast_vector(dml, bias, op.axis)
    return dml.call("shift", X=x, b=vector, inner=inner)


@lower.register
def _prelu(op: ops.Prelu, dml: DmlLowering, x: Tensor, slope: Tensor) -> Tensor:
    vector, inner = _as_broadcast_vector(dml, slope, 1)
    return dml.call("prelu", X=x, slope=vector, inner=inner)
