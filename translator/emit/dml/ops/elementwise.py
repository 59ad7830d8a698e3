"""Activations and noise."""

from dataclasses import asdict

import numpy as np

from nnlib.common import DType
from nnlib.dml import scalar
from nnlib.graph import Tensor, ops
from translator.emit.dml.lowering import Code, DmlLowering, cells, lower
from translator.emit.dml.ops.arithmetic import stretched


@lower.register
def _compare(op: ops.Compare, to: DmlLowering, x: Tensor) -> Tensor:
    if x.dtype is DType.INTEGER:  # the library's function allows for float32's rounding
        return to.formula(f"{{0}} {op.relation} {scalar(op.value)}", [], x)
    return to.call("compare", X=x, **asdict(op))


@lower.register
def _to_float(op: ops.ToFloat, to: DmlLowering, x: Tensor) -> Tensor:
    return x


@lower.register
def _to_integer(op: ops.ToInteger, to: DmlLowering, x: Tensor) -> Tensor:
    return to.call("rounded", X=x, way="inward")


@lower.register
def _check_range(op: ops.CheckRange, to: DmlLowering, x: Tensor) -> Tensor:
    limits = np.iinfo(op.dtype)
    return to.call("check_range", X=x, low=float(limits.min), high=float(limits.max))


@lower.register
def _relu(op: ops.Relu, to: DmlLowering, x: Tensor) -> Tensor:
    if op == ops.Relu():
        return to.call("relu", X=x)
    return to.call("leaky_relu" if op.ceiling is None else "capped_relu", X=x, **asdict(op))


@lower.register
def _stop_gradient(op: ops.StopGradient, to: DmlLowering, x: Tensor) -> Tensor:
    return to.formula("{0}", [], x)


@lower.register
def _noise(op: ops.Noise, to: DmlLowering, x: Tensor) -> Tensor:
    return to.call(op.name, X=x, **asdict(op) | {"training": to.mode(op)}, **to.randomness())


@lower.register
def _dropout(op: ops.Dropout, to: DmlLowering, x: Tensor) -> Tensor:
    draws, randomness = None, to.randomness()
    if op.shared_axes:
        shape = tuple(1 if axis in op.shared_axes else size for axis, size in enumerate(x.shape))
        rows = shape[0] or Code("nrow({})", (x,))
        draws = stretched(to, to.call("draws", shape, rows=rows, columns=cells(shape[1:]), **randomness), x)
    return to.call(op.name, X=x, draws=draws, rate=op.rate, training=to.mode(op), **randomness)
