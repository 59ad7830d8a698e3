"""Attention's weights from its scores and masks, in separate ops. That serves where the op `attention` cannot: for
weights that are an output, several attended axes, and scores that are no dot product."""

from enum import StrEnum

from nnlib.graph import Tensor, ops
from nnlib.layers.dot_attention import MASKED_SCORE
from translator.common.errors import TranslationError
from translator.keras.layers.noise import apply_noise
from translator.keras.lowering.table import Call


class FullyMasked(StrEnum):
    """The weights of a query that sees no key, as the op `attention` names them."""

    UNIFORM = "uniform"
    UNIFORM_WITH_GRADIENT = "uniform_with_gradient"
    """The mask is added to the scores, so their gradient passes."""
    ZERO = "zero"


def masked_softmax(
    call: Call, scores: Tensor, allowed: Tensor | None, causal: bool, fully_masked: FullyMasked, key_axes: int = 1
) -> Tensor:
    """Take the softmax over the last `key_axes` axes, of the scores that are `allowed`."""
    softmax = ops.Softmax(tuple(range(scores.rank - key_axes, scores.rank)) if key_axes > 1 else -1)
    if allowed is None:
        return call.apply(softmax, call.apply(ops.Causal(MASKED_SCORE), scores) if causal else scores)
    if (
        key_axes > 1 and fully_masked is not FullyMasked.ZERO
    ):  # there Keras gives a fully masked query weights that do not sum to 1
        raise TranslationError("a mask over several attention_axes is not implemented for this version of Keras")
    if causal:
        allowed = call.apply(ops.Causal(), _broadcast_to_pairs(call, allowed, scores))
    hidden = call.number(MASKED_SCORE)
    if fully_masked is FullyMasked.UNIFORM_WITH_GRADIENT:
        masked = call.apply(ops.Add(), scores, call.apply(ops.Where(), allowed, call.number(0), hidden))
    else:
        masked = call.apply(ops.Where(), allowed, scores, hidden)
    weights = call.apply(softmax, masked)
    return call.apply(ops.Where(), allowed, weights, call.number(0)) if fully_masked is FullyMasked.ZERO else weights


def _broadcast_to_pairs(call: Call, allowed: Tensor, scores: Tensor) -> Tensor:
    """Stretch a mask that covers only the queries, or only the keys, over both."""
    if allowed.batched and allowed.rank > 2 and 1 not in allowed.shape[-2:]:
        return allowed
    ones = call.apply(ops.Rescale(0.0, 1.0), call.apply(ops.StopGradient(), scores))
    return call.apply(ops.Multiply(), allowed, ones)


def apply_dropout(call: Call, weights: Tensor, rate: float) -> Tensor:
    return apply_noise(call, ops.Dropout(rate), weights) if rate else weights
