"""Losses and accuracy."""

from dataclasses import asdict

import nnlib
from nnlib.dml import measure_arguments
from nnlib.graph import Tensor, ops
from nnlib.training import keywords
from translator.emit.dml.lowering import DmlLowering, lower


@lower.register
def _loss(op: ops.LossOp, dml: DmlLowering, *operands: Tensor) -> Tensor:
    named = dict(zip(op.operands, operands, strict=True))
    options = keywords(getattr(nnlib, op.name)) | asdict(op)
    return dml.call(op.name, **measure_arguments(named, options, operands[0].shape))
