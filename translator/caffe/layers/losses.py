"""Loss layers and Accuracy."""

from collections.abc import Callable

from nnlib.graph import Op, Tensor, ops
from translator.caffe.files.schema import Message, enum_name
from translator.caffe.lowering.fields import read_float, read_floats, read_positive_int
from translator.caffe.lowering.table import LayerCall, lowers
from translator.common.errors import TranslationError

_REDUCTIONS = {"VALID": "mean", "FULL": "full", "BATCH_SIZE": "batch", "NONE": "sum"}
# Caffe takes the logarithm of no less than the smallest float.
_MAX_LOSS = 87.33655


def _read_ignore_label(settings: Message) -> int | None:
    return settings.ignore_label if settings.HasField("ignore_label") else None


def _read_reduction(settings: Message, default: str) -> str:
    if settings.HasField("normalization"):
        return _REDUCTIONS[enum_name(settings, "normalization")]
    if settings.HasField("normalize"):
        return "mean" if settings.normalize else "batch"
    return default


def _softmax_with_loss(spec: Message) -> Op:
    axis = spec.softmax_param.axis
    reduction = _read_reduction(spec.loss_param, "mean")
    if reduction == "batch" and axis != 1:
        raise TranslationError(f"the normalization BATCH_SIZE with the axis {axis} is not implemented")
    ignore_label = _read_ignore_label(spec.loss_param)
    if not spec.loss_param.weight_by_label_freqs:  # without which SegNet ignores class_weighting
        return ops.SparseCategoricalCrossentropy(axis, ignore_label, True, _MAX_LOSS, reduction)
    class_weights = read_floats(spec.loss_param, "class_weighting")
    if not class_weights:
        raise TranslationError("it sets weight_by_label_freqs, but no class_weighting. Give one for each class")
    return ops.WeightedCrossentropy(axis, ignore_label, True, _MAX_LOSS, reduction, class_weights=class_weights)


LOSS_OPS: dict[str, Callable[[Message], Op]] = {
    "SoftmaxWithLoss": _softmax_with_loss,
    "SigmoidCrossEntropyLoss": lambda spec: ops.BinaryCrossentropy(
        True, _read_ignore_label(spec.loss_param), _read_reduction(spec.loss_param, "batch")
    ),
    "MultinomialLogisticLoss": lambda spec: ops.NegativeLogLikelihood(),
    "EuclideanLoss": lambda spec: ops.EuclideanLoss(),
    "HingeLoss": lambda spec: ops.ClassHinge(enum_name(spec.hinge_loss_param, "norm") == "L2"),
    "ContrastiveLoss": lambda spec: ops.ContrastiveLoss(
        read_float(spec.contrastive_loss_param, "margin"), spec.contrastive_loss_param.legacy_version
    ),
    "Accuracy": lambda spec: ops.Accuracy(
        spec.accuracy_param.axis,
        _read_ignore_label(spec.accuracy_param),
        read_positive_int(spec.accuracy_param, "top_k"),
    ),
}
"""For each loss layer and Accuracy, the function that makes its op from its LayerParameter."""


@lowers(*LOSS_OPS)
def loss_or_accuracy(call: LayerCall, *bottoms: Tensor) -> Tensor:
    op = LOSS_OPS[call.spec.type](call.spec)
    if len(bottoms) != len(op.operands):
        raise TranslationError(f"it takes {len(op.operands)} bottoms, not {list(call.spec.bottom)}. Check their number")
    return call.apply(op, *bottoms)
