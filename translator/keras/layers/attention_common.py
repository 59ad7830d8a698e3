"""What the attention layers share: their call arguments, and the two ways to build attention.

The op `attention` serves the usual case. Separate ops serve for weights that are an output, for several attended axes,
and for scores that are no dot product.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from nnlib.graph import Tensor, ops
from nnlib.layers.dot_attention import MASKED_SCORE
from translator.common.errors import TranslationError
from translator.keras.files.era import Era
from translator.keras.layers.noise import apply_noise, warn_if_always_random
from translator.keras.lowering.table import Call

_FLAGS = ("return_attention_scores", "use_causal_mask")


class FullyMasked(StrEnum):
    """The weights of a query that sees no key, as the op `attention` names them."""

    UNIFORM = "uniform"
    UNIFORM_WITH_GRADIENT = "uniform_with_gradient"
    """The mask is added to the scores, so their gradient passes."""
    ZERO = "zero"


@dataclass(frozen=True)
class AttentionMask:
    """Which keys each query sees."""

    allowed: Tensor | None
    """True for the pairs of a query and a key that all masks but the causal one leave."""
    causal: bool
    fully_masked: FullyMasked


def bind_arguments(call: Call, *names: str) -> dict[str, Any]:
    """Return the call's arguments by name, with None for absent ones. `names` are in the order of Keras's signature."""
    given = dict(zip(names, call.positional, strict=False)) | call.keywords
    extras = [key for key, value in given.items() if value is not None and key not in (*names, *_FLAGS, "name")]
    if extras or len(call.positional) > len(names):
        raise TranslationError(f"a call with {', '.join(extras) or 'so many arguments'} is not implemented")
    return dict.fromkeys((*names, *_FLAGS)) | given


def warn_if_version_guessed(call: Call, era: Era) -> None:
    if era.version_is_guessed:
        call.warnings.append(
            "The file does not say which Keras 3 wrote it, so masked attention is that of 3.0, and later versions give "
            "other numbers on padded sequences. Save the whole model to settle that"
        )


def fused_attention(
    call: Call, query: Tensor, key: Tensor, value: Tensor, mask: AttentionMask, dropout: float, **attributes: Any
) -> Tensor:
    """Build attention as one op, which has the further `attributes`."""
    warn_if_always_random(call, dropout)
    fully_masked = mask.fully_masked if mask.allowed else FullyMasked.UNIFORM
    op = ops.Attention(
        causal=mask.causal, fully_masked=fully_masked.value, dropout=dropout, training=call.training, **attributes
    )
    return call.apply(op, query, key, value, mask.allowed)


def masked_softmax(call: Call, scores: Tensor, mask: AttentionMask, key_axes: int = 1) -> Tensor:
    """Turn scores into attention weights, by a softmax over the last `key_axes` axes."""
    softmax = ops.Softmax(tuple(range(scores.rank - key_axes, scores.rank)) if key_axes > 1 else -1)
    allowed = mask.allowed
    if allowed is None:
        return call.apply(softmax, call.apply(ops.Causal(MASKED_SCORE), scores) if mask.causal else scores)
    if key_axes > 1 and mask.fully_masked is not FullyMasked.ZERO:
        # There Keras gives a fully masked query weights that do not sum to 1.
        raise TranslationError("a mask over several attention_axes is not implemented for this version of Keras")
    if mask.causal:
        allowed = call.apply(ops.Causal(), _broadcast_to_pairs(call, allowed, scores))
    masked_score = call.number(MASKED_SCORE)
    if mask.fully_masked is FullyMasked.UNIFORM_WITH_GRADIENT:
        scores = call.apply(ops.Add(), scores, call.apply(ops.Where(), allowed, call.number(0), masked_score))
    else:
        scores = call.apply(ops.Where(), allowed, scores, masked_score)
    weights = call.apply(softmax, scores)
    if mask.fully_masked is FullyMasked.ZERO:
        return call.apply(ops.Where(), allowed, weights, call.number(0))
    return weights


def _broadcast_to_pairs(call: Call, allowed: Tensor, scores: Tensor) -> Tensor:
    """Broadcast a mask that covers only the queries, or only the keys, over both."""
    if allowed.batched and allowed.rank > 2 and 1 not in allowed.shape[-2:]:
        return allowed
    ones = call.apply(ops.Rescale(0.0, 1.0), call.apply(ops.StopGradient(), scores))
    return call.apply(ops.Multiply(), allowed, ones)


def apply_dropout(call: Call, weights: Tensor, rate: float) -> Tensor:
    return apply_noise(call, ops.Dropout(rate), weights) if rate else weights
