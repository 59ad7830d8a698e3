"""Activations, comparisons, type conversions and noise."""

from dataclasses import asdict

import numpy as np

from nnlib.common import DType
from nnlib.dml import scalar
from nnlib.graph import Tensor, ops
from translator.emit.dml.lowering import DmlLowering, Expression, count_elements, lower
from translator.emit.dml.ops.arithmetic import broadcast_to


@lower.register
def _compare(op: ops.Compare, dml: DmlLowering, x: Tensor) -> Tensor:
    if x.dtype is DType.INTEGER:  # the library's function allows for float32's rounding
        return dml.formula(f"{{0}} {op.relation} {scalar(op.value)}", [], x)
    return dml.call("compare", X=x, **asdict(op))


@lower.register
def _to_float(op: ops.ToFloat, dml: DmlLowering, x: Tensor) -> Tensor:
    return x


@lower.register
def _to_integer(op: ops.ToInteger, dml: DmlLowering, x: Tensor) -> Tensor:
    return dml.call("rounded", X=x, way="inward")


@lower.register
def _check_range(op: ops.CheckRange, dml: DmlLowering, x: Tensor) -> Tensor:
    limits = np.iinfo(op.dtype)
    return dml.call("check_range", X=x, low=float(limits.min), high=float(limits.max))


@lower.register
def _relu(op: ops.Relu, dml: DmlLowering, x: Tensor) -> Tensor:
    if op == ops.Relu():
        return dml.call("relu", X=x)
    return dml.call("leaky_relu" if op.ceiling is None else "capped_relu", X=x, **asdict(op))


@lower.register
def _stop_gradient(op: ops.StopGradient, dml: DmlLowering, x: Tensor) -> Tensor:
    return dml.formula("{0}", [], x)


@lower.register
def _noise(op: ops.Noise, dml: DmlLowering, x: Tensor) -> Tensor:
    return dml.call(op.name, X=x, **asdict(op) | {"training": dml.training_argument(op)}, **dml.new_random_stream())


@lower.register
def _dropout(op: ops.Dropout, dml: DmlLowering, x: Tensor) -> Tensor:
    draws = None
    randomness = dml.new_random_stream()
    if op.shared_axes:
        shape = tuple(1 if axis in op.shared_axes else size for axis, size in enumerate(x.shape))
        rows = shape[0] or Expression("nrow({})", (x,))
        draws = broadcast_to(
            dml, dml.call("draws", shape, rows=rows, columns=count_elements(shape[1:]), **randomness), x
        )
    return dml.call(op.name, X=x, draws=draws, rate=op.rate, training=dml.training_argument(op), **randomness)
