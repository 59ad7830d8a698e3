"""Scaled dot-product attention in several heads."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

from nnlib.common.arrays import Array, Generator, is_on_gpu, namespace
from nnlib.common.dispatch import Mode, mode
from nnlib.common.errors import check_choice
from nnlib.layers import noise
from nnlib.layers.activations import rescale
from nnlib.layers.arithmetic import multiply
from nnlib.layers.distributions import softmax, softmax_backward
from nnlib.layers.linear import matmul, matmul_backward
from nnlib.reference import copying
from nnlib.reference.formulas import formula

__all__ = ["attention", "attention_backward"]

FULLY_MASKED = ("uniform", "uniform_with_gradient", "zero")
MASKED_SCORE = -1e30
"""Adding it swallows a score, in float32 and in the float64 of DML."""
_BLOCK_SCORES = {False: 2**19, True: 2**26}
"""How many scores `predict` holds at once, by whether it is on a GPU."""
_FEWEST_QUERIES = 64


class AttentionWeights(NamedTuple):
    """What the backward pass of `attention` reads. Each broadcasts to (N, heads, queries, keys)."""

    probabilities: Array
    allowed: Array | None
    dropout_mask: Array | None


class _DeferredWeights:
    """Stands for the weights that `predict` did not keep, and computes them if an edited script reads them."""

    def __init__(self, compute: Callable[[], AttentionWeights]) -> None:
        self._compute = functools.cache(compute)

    def __getattr__(self, name: str) -> Any:
        if name not in AttentionWeights._fields:
            raise AttributeError(name)
        return getattr(self._compute(), name)

    def __getitem__(self, index: int) -> Any:
        return self._compute()[index]


def _split_heads(x: Array, heads: int) -> Array:
    """(N, T, heads * D) to (N, heads, T, D)."""
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def _merge_heads(x: Array) -> Array:
    return copying.contiguous(x.swapaxes(1, 2)).reshape(len(x), x.shape[2], -1)


def _score_scale(query: Array, heads: int, scale: float | None) -> float:
    return 1 / math.sqrt(query.shape[-1] // heads) if scale is None else scale


def _allowed_pairs(scores: Array, mask: Array | None, first_causal: int | None) -> Array | None:
    """Return 1 where a query sees a key. `first_causal` is the first query's position, if it sees no later key."""
    xp = namespace(scores)
    allowed = None if mask is None else mask != 0
    if first_causal is not None:
        queries, keys = scores.shape[-2:]
        is_earlier = xp.arange(keys) <= xp.arange(first_causal, first_causal + queries)[:, None]
        allowed = is_earlier if allowed is None else allowed & is_earlier
    return None if allowed is None else allowed.astype(scores.dtype)


@formula
def _hide(x: Array, allowed: Array, *, fill: float) -> Array:
    return namespace(x).where(allowed != 0, x, fill)


def _weigh(
    queries: Array, keys: Array, mask: Array | None, first_causal: int | None, fully_masked: str
) -> AttentionWeights:
    scores = matmul(queries, keys, transpose_b=True)
    allowed = _allowed_pairs(scores, mask, first_causal)
    if allowed is not None:
        scores = _hide(scores, allowed, fill=MASKED_SCORE)
    probabilities = softmax(scores)
    del scores
    if allowed is not None and fully_masked == "zero":
        probabilities = _hide(probabilities, allowed, fill=0)
    return AttentionWeights(probabilities, allowed, None)


def _list_blocks(queries: Array, keys: Array) -> Iterator[tuple[slice, slice]]:
    """Yield ranges of samples and of their queries, with few enough scores to stay in the cache."""
    samples, heads, length, _ = queries.shape
    fitting = max(_BLOCK_SCORES[is_on_gpu(queries)] // (heads * keys.shape[2]), _FEWEST_QUERIES)
    together = max(fitting // length, 1)
    for sample, query in itertools.product(range(0, samples, together), range(0, length, fitting)):
        yield slice(sample, sample + together), slice(query, query + fitting)


def _attend_in_blocks(
    queries: Array, keys: Array, values: Array, mask: Array | None, causal: bool, fully_masked: str
) -> Array:
    """The memory that this takes is linear in the length."""
    samples, heads, length, _ = queries.shape
    y = copying.allocate(queries, (samples, length, heads, values.shape[-1]))
    for batch, rows in _list_blocks(queries, keys):
        seen = mask
        if seen is not None:
            seen = seen[batch if len(seen) > 1 else slice(None), :, rows if seen.shape[2] > 1 else slice(None)]
        weights = _weigh(queries[batch, :, rows], keys[batch], seen, rows.start if causal else None, fully_masked)
        copying.assign(y[batch, rows], matmul(weights.probabilities, values[batch]).swapaxes(1, 2))
    return y.reshape(samples, length, -1)


def _suits_blocks(queries: Array, keys: Array, values: Array, mask: Array | None) -> bool:
    """Whether no gradient will be taken, the scores are many, and only the mask broadcasts."""
    shape = *queries.shape[:3], keys.shape[2]
    if mode.get() is not Mode.PREDICTING or math.prod(shape) <= _BLOCK_SCORES[is_on_gpu(queries)]:
        return False
    mask_fits = mask is None or all(own in (1, size) for own, size in zip(mask.shape, shape, strict=True))
    return mask_fits and len(queries) == len(keys) == len(values)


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
    queries = _split_heads(rescale(query, scale=_score_scale(query, heads, scale)), heads)
    keys, values = _split_heads(key, heads), _split_heads(value, heads)
    if mask is not None:
        mask = mask[:, None] if mask.ndim == 3 else mask.reshape((1,) * (4 - mask.ndim) + mask.shape)
    weigh = functools.partial(_weigh, queries, keys, mask, 0 if causal else None, fully_masked)
    drops = training and dropout > 0
    if not drops and _suits_blocks(queries, keys, values, mask):
        y = _attend_in_blocks(queries, keys, values, mask, causal, fully_masked)
        return y, cast(AttentionWeights, _DeferredWeights(weigh))
    weights = weigh()
    dropped, dropout_mask = noise.dropout(weights.probabilities, rate=dropout, training=drops, rng=rng)
    return _merge_heads(matmul(dropped, values)), weights._replace(dropout_mask=dropout_mask)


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
    dropped = probabilities if dropout_mask is None else multiply(probabilities, dropout_mask)
    ddropped, dvalue = matmul_backward(_split_heads(dout, heads), dropped, _split_heads(value, heads))
    dscores = softmax_backward(noise.dropout_backward(ddropped, dropout_mask), probabilities)
    if allowed is not None and fully_masked == "uniform":
        dscores = _hide(dscores, allowed, fill=0)
    dquery, dkey = matmul_backward(dscores, _split_heads(query, heads), _split_heads(key, heads), transpose_b=True)
    factor = _score_scale(query, heads, scale)
    return rescale(_merge_heads(dquery), scale=factor), rescale(_merge_heads(dkey), scale=factor), _merge_heads(dvalue)
