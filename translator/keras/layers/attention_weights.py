"""From attention's scores to its weights, under masks. Kerases differ where a query may see no key at all."""

from enum import Enum, auto

from nnlib.graph import ops
from nnlib.graph.core import Tensor
from translator.common.errors import TranslationError
from translator.keras.layers.noise import apply_noise
from translator.keras.lowering.table import Call

_HIDDEN = -1e30
"""Keras has -1e9, which swallows a score in float32. This also does in the float64 of DML."""


class Blind(Enum):
    """What the weights of a query are if every key is masked."""

    EVEN = auto()
    EVEN_WITH_GRADIENT = auto()
    """The mask is added to the scores, so their gradient passes."""
    ZERO = auto()


def attention_weights(
    call: Call, scores: Tensor, allowed: Tensor | None, causal: bool, blind: Blind, key_axes: int = 1
) -> Tensor:
    """Take the softmax over the last `key_axes` axes, of the scores that are `allowed`."""
    softmax = ops.Softmax(tuple(range(scores.rank - key_axes, scores.rank)) if key_axes > 1 else -1)
    if allowed is None:
        return call.apply(softmax, call.apply(ops.Causal(_HIDDEN), scores) if causal else scores)
    if key_axes > 1 and blind is not Blind.ZERO:  # there Keras gives a blind query weights that do not sum to 1
        raise TranslationError("a mask over several attention_axes is not implemented for this version of Keras")
    if causal:
        allowed = call.apply(ops.Causal(), _for_each_pair(call, allowed, scores))
    hidden = call.number(_HIDDEN)
    if blind is Blind.EVEN_WITH_GRADIENT:
        masked = call.apply(ops.Add(), scores, call.apply(ops.Where(), allowed, call.number(0), hidden))
    else:
        masked = call.apply(ops.Where(), allowed, scores, hidden)
    weights = call.apply(softmax, masked)
    return call.apply(ops.Where(), allowed, weights, call.number(0)) if blind is Blind.ZERO else weights


def _for_each_pair(call: Call, allowed: Tensor, scores: Tensor) -> Tensor:
    """Stretch a mask that covers only the queries, or only the keys, over both."""
    if allowed.batched and allowed.rank > 2 and 1 not in allowed.shape[-2:]:
        return allowed
    ones = call.apply(ops.Rescale(0.0, 1.0), call.apply(ops.StopGradient(), scores))
    return call.apply(ops.Multiply(), allowed, ones)


def dropped(call: Call, weights: Tensor, rate: float) -> Tensor:
    return apply_noise(call, ops.Dropout(rate), weights) if rate else weights
