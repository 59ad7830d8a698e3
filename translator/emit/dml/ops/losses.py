"""Losses and accuracy."""

from dataclasses import asdict

import nnlib
from nnlib.dml import column, measure_arguments
from nnlib.graph import Tensor, ops
from nnlib.training import keywords
from translator.emit.dml.lowering import DmlLowering, Expression, lower


@lower.register
def _loss(op: ops.LossOp, dml: DmlLowering, *operands: Tensor) -> Tensor:
    named = dict(zip(op.operands, operands, strict=True))
    options = keywords(getattr(nnlib, op.name)) | asdict(op)
    options |= {name: Expression(column(value)) for name, value in options.items() if isinstance(value, tuple)}
    return dml.call(op.name, **measure_arguments(named, options, operands[0].shape))
