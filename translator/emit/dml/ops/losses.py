"""Losses and accuracy."""

from dataclasses import asdict

import nnlib
from nnlib.dml.spelling import measure_arguments
from nnlib.graph.core import Tensor
from nnlib.graph.ops.losses import LossOp
from nnlib.training.choices import keywords
from translator.emit.dml.lowering import DmlLowering, lower


@lower.register
def _measure(op: LossOp, to: DmlLowering, *operands: Tensor) -> Tensor:
    named = dict(zip(op.operands, operands, strict=True))
    options = keywords(getattr(nnlib, op.name)) | asdict(op)
    return to.call(op.name, **measure_arguments(named, options, operands[0].shape))
