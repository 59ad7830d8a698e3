"""Scaled dot-product attention in several heads."""

import math
from typing import NamedTuple

from nnlib.common.arrays import Array, Generator, namespace
from nnlib.common.errors import check_choice
from nnlib.layers import conditions, noise
from nnlib.layers.distributions import softmax, softmax_backward
from nnlib.layers.linear import matmul, matmul_backward

__all__ = ["attention", "attention_backward"]

FULLY_MASKED = ("uniform", "uniform_with_gradient", "zero")
MASKED_SCORE = -1e30
"""Adding it swallows a score, in float32 and in the float64 of DML."""


class AttentionWeights(NamedTuple):
    """What the backward pass of `attention` reads. Each broadcasts to (N, heads, queries, keys)."""

    probabilities: Array
    allowed: Array | None
    dropout_mask: Array | None


def _split_heads(x: Array, heads: int) -> Array:
    """(N, T, heads * D) to (N, heads, T, D)."""
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def _merge_heads(x: Array) -> Array:
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


def _score_scale(query: Array, heads: int, scale: float | None) -> float:
    return 1 / math.sqrt(query.shape[-1] // heads) if scale is None else scale


def _allowed_pairs(scores: Array, mask: Array | None, causal: bool) -> Array | None:
    allowed = None
    if mask is not None:
        allowed = (mask[:, None] if mask.ndim == 3 else mask) != 0
    if not causal:
        return allowed
    causal_mask = conditions.causal(namespace(scores).ones(scores.shape[-2:], scores.dtype)) != 0
    return causal_mask if allowed is None else allowed & causal_mask


def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    *,
    heads: int = 1,
    scale: float | None = None,
    causal: bool = False,
    fully_masked: str = "uniform",
    dropout: float = 0.0,
    training: bool = False,
    rng: Generator | None = None,
) -> tuple[Array, AttentionWeights]:
    """Return softmax(scale * query @ key.T) @ value for each head, side by side, and the weights used.

    query: (N, queries, heads * D); key: (N, keys, heads * D); value: (N, keys, heads * E). `scale` defaults to
    1 / sqrt(D). A query sees a key where `mask` is not 0, and with `causal` no later one. The mask broadcasts to
    (N, queries, keys), or with four axes to (N, heads, queries, keys). `dropout` applies to the weights.

    A query that sees no key gets the weights that `fully_masked` names: "zero", "uniform", or "uniform_with_gradient",
    which passes the scores' gradient as adding a large negative number to them does.
    """
    check_choice("fully_masked", fully_masked, FULLY_MASKED)
    xp = namespace(query)
    queries = _split_heads(query * _score_scale(query, heads, scale), heads)
    scores = matmul(queries, _split_heads(key, heads), transpose_b=True)
    allowed = _allowed_pairs(scores, mask, causal)
    if allowed is not None:
        scores = xp.where(allowed, scores, MASKED_SCORE)
    probabilities = softmax(scores)
    del scores
    if allowed is not None and fully_masked == "zero":
        probabilities = xp.where(allowed, probabilities, 0)
    weights, dropout_mask = noise.dropout(probabilities, rate=dropout, training=training and dropout > 0, rng=rng)
    y = _merge_heads(matmul(weights, _split_heads(value, heads)))
    return y, AttentionWeights(probabilities, allowed, dropout_mask)


def attention_backward(
    dout: Array,
    query: Array,
    key: Array,
    value: Array,
    weights: AttentionWeights,
    *,
    heads: int = 1,
    scale: float | None = None,
    fully_masked: str = "uniform",
) -> tuple[Array, Array, Array]:
    """Return the gradients of `attention`: (dquery, dkey, dvalue)."""
    probabilities, allowed, dropout_mask = weights
    dropped = probabilities if dropout_mask is None else probabilities * dropout_mask
    ddropped, dvalue = matmul_backward(_split_heads(dout, heads), dropped, _split_heads(value, heads))
    dscores = softmax_backward(noise.dropout_backward(ddropped, dropout_mask), probabilities)
    if allowed is not None and fully_masked == "uniform":
        dscores = namespace(dscores).where(allowed, dscores, 0)
    dquery, dkey = matmul_backward(dscores, _split_heads(query, heads), _split_heads(key, heads), transpose_b=True)
    factor = _score_scale(query, heads, scale)
    return _merge_heads(dquery) * factor, _merge_heads(dkey) * factor, _merge_heads(dvalue)
