"""Activations and noise."""

from dataclasses import asdict

from nnlib.graph import ops
from nnlib.graph.core import Tensor
from nnlib.graph.ops.activations import Elementwise
from translator.emit.dml.lowering import Code, DmlLowering, cells, lower
from translator.emit.dml.ops.arithmetic import stretched


@lower.register
def _elementwise(op: Elementwise, to: DmlLowering, x: Tensor) -> Tensor:
    return to.call(op.name, X=x, **asdict(op))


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
