"""Loss layers and Accuracy."""

from collections.abc import Callable

from nnlib.graph import ops
from nnlib.graph.core import Op, Tensor
from translator.caffe.files.schema import Message, enum_name
from translator.caffe.lowering.table import LayerCall, lowers, number, positive
from translator.common.errors import TranslationError

_REDUCTIONS = {"VALID": "mean", "FULL": "full", "BATCH_SIZE": "batch", "NONE": "sum"}
# Caffe takes the logarithm of no less than the smallest float.
_CEILING = 87.33655


def _ignored(settings: Message) -> int | None:
    return settings.ignore_label if settings.HasField("ignore_label") else None


def _reduction(settings: Message, default: str) -> str:
    if settings.HasField("normalization"):
        return _REDUCTIONS[enum_name(settings, "normalization")]
    return ("mean" if settings.normalize else "batch") if settings.HasField("normalize") else default


def _softmax_with_loss(spec: Message) -> Op:
    axis, reduction = spec.softmax_param.axis, _reduction(spec.loss_param, "mean")
    if reduction == "batch" and axis != 1:
        raise TranslationError(f"the normalization BATCH_SIZE with the axis {axis} is not implemented")
    return ops.SparseCategoricalCrossentropy(axis, _ignored(spec.loss_param), True, _CEILING, reduction)


MEASURES: dict[str, Callable[[Message], Op]] = {
    "SoftmaxWithLoss": _softmax_with_loss,
    "SigmoidCrossEntropyLoss": lambda spec: ops.BinaryCrossentropy(
        True, _ignored(spec.loss_param), _reduction(spec.loss_param, "batch")
    ),
    "MultinomialLogisticLoss": lambda spec: ops.NegativeLogLikelihood(),
    "EuclideanLoss": lambda spec: ops.EuclideanLoss(),
    "HingeLoss": lambda spec: ops.ClassHinge(enum_name(spec.hinge_loss_param, "norm") == "L2"),
    "ContrastiveLoss": lambda spec: ops.ContrastiveLoss(
        number(spec.contrastive_loss_param, "margin"), spec.contrastive_loss_param.legacy_version
    ),
    "Accuracy": lambda spec: ops.Accuracy(
        spec.accuracy_param.axis, _ignored(spec.accuracy_param), positive(spec.accuracy_param, "top_k")
    ),
}


@lowers(*MEASURES)
def measure(call: LayerCall, *bottoms: Tensor) -> Tensor:
    op = MEASURES[call.spec.type](call.spec)
    if len(bottoms) != len(op.operands):
        raise TranslationError(f"it takes {len(op.operands)} bottoms, not {list(call.spec.bottom)}. Check their number")
    return call.apply(op, *bottoms)
