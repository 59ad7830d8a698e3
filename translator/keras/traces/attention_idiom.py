"""The idiom of attention: softmax(scale * query @ key.T) @ value, with its masks and its dropout."""

import math
from dataclasses import replace

import numpy as np

from nnlib.common import Array, DType
from nnlib.graph import Node, Param, Tensor, ops
from translator.common.errors import TranslationError
from translator.keras.lowering.table import Call
from translator.keras.traces.idioms import RESHAPES, Lookback, idiom, operand_pairs, swap_last_axes

_MASKING_SCORE = -1e9
_SWAP_HEADS = ops.Transpose((0, 2, 1, 3))


def _constant_values(x: Tensor, graph: Lookback) -> Array | None:
    return x.value if isinstance(x, Param) and graph.is_constant(x) else None


@idiom(*RESHAPES)
def reshape_before_converting(call: Call, node: Node, graph: Lookback) -> Tensor | None:
    """Keep a mask boolean for as long as possible, since only such a one is known to hold nothing but 0 and 1."""
    conversion = graph.maker(node.present[0], ops.ToFloat)
    if not conversion or conversion.present[0].dtype is not DType.BOOLEAN:
        return None
    return call.as_floats(call.apply(node.op, *conversion.present))


def _read_mask(call: Call, scores: Tensor, graph: Lookback) -> tuple[Tensor, Tensor | None, str]:
    """Return the scores before a mask, where that allows them, and what a query gets that may see nothing."""
    if choice := graph.maker(scores, ops.Where):
        allowed, unmasked, masked = choice.present
        values = _constant_values(masked, graph)
        if values is not None and values.max() <= _MASKING_SCORE:
            return unmasked, allowed, "uniform"
    for unmasked, penalty in operand_pairs(graph.maker(scores, ops.Add)):
        flags, scale, shift = graph.affine(penalty)
        flags = graph.below(flags, ops.ToFloat)
        values = _constant_values(penalty, graph)
        if flags.dtype is DType.BOOLEAN and shift == -scale <= _MASKING_SCORE:
            return unmasked, flags, "uniform_with_gradient"
        if flags.dtype is DType.BOOLEAN and not shift and scale <= _MASKING_SCORE:
            return unmasked, call.apply(ops.Compare("=="), flags), "uniform_with_gradient"
        if values is not None and np.all((values == 0) | (values == values.min())) and values.min() <= _MASKING_SCORE:
            return unmasked, call.apply(ops.Compare("=="), penalty), "uniform_with_gradient"
    return scores, None, "uniform"


def _read_zeroing(weights: Tensor, graph: Lookback) -> tuple[Tensor, Tensor | None]:
    """Return the weights before a mask sets some of them to zero, and that mask."""
    if choice := graph.maker(weights, ops.Where):
        allowed, probabilities, masked = choice.present
        values = _constant_values(masked, graph)
        if values is not None and not values.any():
            return probabilities, allowed
    for probabilities, flags in operand_pairs(graph.maker(weights, ops.Multiply)):
        flags = graph.below(flags, ops.ToFloat)
        if graph.maker(probabilities, ops.Softmax) and flags.dtype is DType.BOOLEAN:
            return probabilities, flags
    return weights, None


def _is_causal(mask: Tensor, weights: Tensor, graph: Lookback) -> bool:
    values = _constant_values(mask, graph)
    if values is None or values.shape[-2:] != weights.shape[-2:] or values.ndim > weights.rank:
        return False
    return set(values.shape[:-2]) <= {1} and bool(np.all((values != 0) == np.tri(*values.shape[-2:])))


def _unscale(call: Call, x: Tensor, graph: Lookback) -> tuple[Tensor, float]:
    """Return a tensor without the factor that it was given, perhaps before its axes were reordered, and the factor."""
    swap = graph.maker(x, ops.Transpose)
    unscaled, scale, shift = graph.affine(swap.present[0] if swap else x)
    if shift:
        return x, 1.0
    return call.apply(swap.op, unscaled) if swap else unscaled, scale


@idiom(ops.Matmul)
def attention(call: Call, node: Node, graph: Lookback) -> Tensor | None:
    weights, value = node.present
    if node.op != ops.Matmul(False) or weights.rank not in (3, 4):
        return None
    op = ops.Attention(training=False)
    noise = graph.maker(weights, ops.Dropout)
    if noise and type(noise.op) is ops.Dropout and not noise.op.shared_axes:
        op = replace(op, dropout=noise.op.rate, training=noise.op.training)
        (weights,) = noise.present
    probabilities, zeroing = _read_zeroing(weights, graph)
    softmax = graph.maker(probabilities, ops.Softmax)
    if not softmax or softmax.op != ops.Softmax(-1):
        return None
    masked_scores, mask, fully_masked = _read_mask(call, softmax.present[0], graph)
    scores, scale, shift = graph.affine(masked_scores)
    product = graph.maker(scores, ops.Matmul)
    if not product or shift or (zeroing and zeroing is not mask):
        return None
    query, query_scale = _unscale(call, product.present[0], graph)
    key = product.present[1] if product.op == ops.Matmul(True) else swap_last_axes(call, product.present[1])
    op = replace(op, scale=scale * query_scale)
    if mask and _is_causal(mask, weights, graph):
        op = replace(op, causal=True)
        mask = None
    elif mask:
        op = replace(op, fully_masked="zero" if zeroing else fully_masked)
    return _add_attention(call, op, [query, key, value], mask, weights)


def _add_attention(
    call: Call, op: ops.Attention, operands: list[Tensor], mask: Tensor | None, weights: Tensor
) -> Tensor | None:
    query, _, value = operands
    has_heads = weights.rank == 4
    heads = weights.shape[1] if has_heads else 1
    leading = (None, heads) if has_heads else (None,)
    fits = all(x.batched and x.dtype is DType.FLOAT and x.shape[:-2] == leading and x.shape[-1] for x in operands)
    if not (fits and heads and query.shape[-1] and value.shape[-1]) or (mask and mask.rank != weights.rank):
        return None
    is_usual_scale = math.isclose(op.scale or 0, query.shape[-1] ** -0.5, rel_tol=1e-6)
    op = replace(op, heads=heads, scale=None if is_usual_scale else op.scale)
    if has_heads:
        operands = [call.apply(ops.Flatten(2, 4), call.apply(_SWAP_HEADS, x)) for x in operands]
    try:
        y = call.apply(op, *operands, mask)
    except TranslationError:  # the mask has more cells than the scores
        return None
    return call.apply(_SWAP_HEADS, call.apply(ops.Reshape((heads, value.shape[-1]), 2, 3), y)) if has_heads else y
