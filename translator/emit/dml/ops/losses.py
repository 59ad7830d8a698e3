"""Losses and accuracy."""

from dataclasses import asdict

from nnlib.dml.spelling import measure_arguments
from translator.emit.dml.lowering import Lowering, lower
from translator.graph.core import Tensor
from translator.graph.ops.losses import Measure


@lower.register
def _measure(op: Measure, to: Lowering, *operands: Tensor) -> Tensor:
    named = dict(zip(op.operands, operands, strict=True))
    return to.call(op.name, **measure_arguments(named, asdict(op), operands[0].shape))
