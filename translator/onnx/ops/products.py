"""Dense layers, products of matrices, and attention."""

import math

from nnlib.graph import ops
from nnlib.layers.dot_attention import MASKED_SCORE
from translator.onnx.ops.arithmetic import is_not_later
from translator.onnx.table import spells
from translator.onnx.wires import Wire, join


def _swap_last_axes(x: Wire) -> Wire:
    return x.transpose([*range(x.rank - 2), x.rank - 1, x.rank - 2])


@spells(ops.Dense)
def _spell_dense(op: ops.Dense, x: Wire, kernel: Wire, bias: Wire | None) -> Wire:
    axis = op.axis % x.rank
    rows = x if axis == x.rank - 1 else x.reshape([0] * axis + [kernel.shape[1] or -1])
    if axis == 1:
        return rows.op("Gemm", kernel, *filter(None, [bias]), transB=1)
    y = rows.op("MatMul", _swap_last_axes(kernel))
    return y + bias if bias else y


@spells(ops.Matmul)
def _spell_matmul(op: ops.Matmul, a: Wire, b: Wire) -> Wire:
    return a.op("MatMul", _swap_last_axes(b) if op.transpose_b else b)


@spells(ops.Dot)
def _spell_dot(op: ops.Dot, a: Wire, b: Wire) -> Wire:
    matrices = []
    sizes: list[Wire] = []
    for x, axis in zip((a, b), op.axes, strict=True):
        others = [other for other in range(1, x.rank) if other != axis]
        matrices.append(x.transpose([0, *others, axis]).op("Reshape", join([x.integers([0, -1]), x.size(axis)])))
        sizes += map(x.size, others)
    product = matrices[0].op("MatMul", matrices[1].transpose([0, 2, 1]))
    return product.op("Reshape", join([a.integers([0]), *(sizes or [a.integers([1])])]))


@spells(ops.Attention)
def _spell_attention(op: ops.Attention, query: Wire, key: Wire, value: Wire, mask: Wire | None) -> Wire:
    def split_heads(x: Wire, order: list[int]) -> Wire:
        return x.reshape([0, 0, op.heads, -1]).transpose(order)

    scale = 1 / math.sqrt((query.shape[2] or 1) // op.heads) if op.scale is None else op.scale
    scores = split_heads(query * scale, [0, 2, 1, 3]).op("MatMul", split_heads(key, [0, 2, 3, 1]))
    allowed = mask and (mask.unsqueeze(1) if mask.rank == 3 else mask).is_true()
    if op.causal:
        allowed = allowed & is_not_later(scores) if allowed else is_not_later(scores)
    weights = (allowed.where(scores, MASKED_SCORE) if allowed else scores).op("Softmax", axis=-1)
    if allowed and op.fully_masked == "zero":
        weights = allowed.where(weights, 0)
    return weights.op("MatMul", split_heads(value, [0, 2, 1, 3])).transpose([0, 2, 1, 3]).reshape([0, 0, -1])
