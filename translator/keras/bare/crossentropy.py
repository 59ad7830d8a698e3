"""Cross-entropies as ops of a model, where its author builds a term for `add_loss` from them."""

from typing import Any

from nnlib.graph import Node, Tensor, ops
from translator.common.errors import TranslationError
from translator.keras.bare.arguments import apply_op, argument_error, as_tensor, read_axis
from translator.keras.bare.arithmetic import add, clip, divide, multiply, negative, rescale, subtract
from translator.keras.bare.axes import squeeze_axes
from translator.keras.bare.casting import cast
from translator.keras.bare.functions import log
from translator.keras.bare.gathering import gather
from translator.keras.bare.reductions import reduce_sum
from translator.keras.bare.table import bare
from translator.keras.lowering.table import Analysis, Call

LOOKS_FOR_LOGITS = "op keras_crossentropy"
"""The kind of the ops that skip a softmax or sigmoid if they get its very tensor."""
_EPSILON = 1e-7
_find_maker: Analysis[Node | None] = Analysis(lambda x: None, lambda node, *_: [node] * len(node.results))


def _log_softmax(call: Call, logits: Any, axis: Any) -> Tensor:
    logits = as_tensor(call, logits)
    axis = read_axis(logits.rank, axis)
    return call.apply(ops.LogSoftmax(-1 if axis == logits.rank - 1 else axis), logits)


@bare("crossentropy", "", "SoftmaxCrossEntropyWithLogits")
def softmax_crossentropy_node(call: Call, logits: Any, labels: Any) -> Any:
    """Return the loss of each row. The op's second result serves only TensorFlow's backward pass."""
    return softmax_crossentropy(call, labels, logits)


@bare("crossentropy", "", "SparseSoftmaxCrossEntropyWithLogits")
def sparse_softmax_crossentropy_node(call: Call, logits: Any, labels: Any) -> Any:
    return sparse_softmax_crossentropy(call, labels, logits)


@bare("crossentropy", "nn.sigmoid_cross_entropy_with_logits compat.v1.nn.sigmoid_cross_entropy_with_logits")
def sigmoid_crossentropy(call: Call, labels: Any, logits: Any) -> Any:
    return subtract(call, apply_op(call, ops.Softplus(), logits), multiply(call, labels, logits))


@bare("crossentropy", "nn.softmax_cross_entropy_with_logits compat.v1.nn.softmax_cross_entropy_with_logits_v2")
def softmax_crossentropy(call: Call, labels: Any, logits: Any, axis: Any = -1) -> Any:
    return negative(call, reduce_sum(call, multiply(call, labels, _log_softmax(call, logits, axis)), axis))


@bare(
    "crossentropy",
    "nn.sparse_softmax_cross_entropy_with_logits compat.v1.nn.sparse_softmax_cross_entropy_with_logits",
)
def sparse_softmax_crossentropy(call: Call, labels: Any, logits: Any) -> Any:
    scores = _log_softmax(call, logits, -1)
    return negative(call, gather(call, scores, labels, scores.rank - 1, scores.rank - 1))


def _find_logits(call: Call, output: Tensor, from_logits: bool, axis: Any = None) -> Tensor | None:
    """Return the logits that Keras takes, if any. It looks behind a softmax along `axis`, or else a sigmoid."""
    maker = _find_maker(call, output)
    if not maker or not isinstance(maker.op, ops.Softmax | ops.Sigmoid):
        return output if from_logits else None
    maker_axis = getattr(maker.op, "axis", None)
    has_sigmoid = None in (maker_axis, axis)
    if maker_axis != axis and (has_sigmoid or read_axis(output.rank, maker_axis) != read_axis(output.rank, axis)):
        raise TranslationError(f"a cross-entropy after a {maker.op.name} that is not its own is not implemented")
    return maker.present[0]


def _clip_probabilities(call: Call, x: Any) -> Any:
    return clip(call, x, _EPSILON, 1 - _EPSILON)


@bare("keras_crossentropy", "keras.backend.binary_crossentropy")
def binary_crossentropy(call: Call, target: Any, output: Any, from_logits: bool = False) -> Any:
    if logits := _find_logits(call, as_tensor(call, output), from_logits):
        return sigmoid_crossentropy(call, target, logits)
    positive = _clip_probabilities(call, output)
    pairs = (target, positive), (rescale(call, target, -1, 1), rescale(call, positive, -1, 1))
    terms = [multiply(call, share, log(call, rescale(call, p, shift=_EPSILON))) for share, p in pairs]
    return negative(call, add(call, *terms))


@bare("keras_crossentropy", "keras.backend.categorical_crossentropy")
def categorical_crossentropy(call: Call, target: Any, output: Any, from_logits: bool = False, axis: Any = -1) -> Any:
    if logits := _find_logits(call, as_tensor(call, output), from_logits, axis):
        return softmax_crossentropy(call, target, logits, axis)
    probabilities = _clip_probabilities(call, divide(call, output, reduce_sum(call, output, axis, keepdims=True)))
    return negative(call, reduce_sum(call, multiply(call, target, log(call, probabilities)), axis))


@bare("keras_crossentropy", "keras.backend.sparse_categorical_crossentropy")
def sparse_categorical_crossentropy(
    call: Call, target: Any, output: Any, from_logits: bool = False, axis: Any = -1
) -> Any:
    output = as_tensor(call, output)
    if read_axis(output.rank, axis) != output.rank - 1:
        raise argument_error("axis", axis, "the last one")
    logits = _find_logits(call, output, from_logits, axis) or log(call, _clip_probabilities(call, output))
    labels = as_tensor(call, cast(call, target, "int64"))
    if labels.rank == output.rank:
        labels = squeeze_axes(call, labels, [labels.rank - 1])
    return sparse_softmax_crossentropy(call, labels, logits)
