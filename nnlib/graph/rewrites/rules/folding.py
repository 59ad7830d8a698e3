"""Folding a factor and a shift for each channel into the linear layer before them.

    (W x + b) * f + s  =  (W * f) x + (b * f + s)

Batch normalisation in inference has f = gamma / sqrt(variance + epsilon) and s = beta - mean * f. The script does this
arithmetic itself, so the stored parameters stay the ones that train.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nnlib.graph import ops
from nnlib.graph.core import Node
from nnlib.graph.op import Op
from nnlib.graph.rewrites.rewriter import Kinds, Match, Rule
from nnlib.graph.tensors import Param, Tensor


def _channel_axis(node: Node) -> int:
    last = isinstance(node.op, ops.Dense) or getattr(node.op, "channels_last", False)
    return node.results[0].rank - 1 if last else 1


def _is_stored(weight: Tensor, match: Match) -> bool:
    producer = match.context.producers.get(weight)
    return isinstance(weight, Param) or (producer is not None and isinstance(producer.op, ops.Fold))


class _Fold(Rule):
    def __init__(self, into: Kinds = (ops.Conv, ops.ConvTranspose, ops.Dense)) -> None:
        self.first = into

    def fold_op(self, match: Match, layout: dict[str, Any]) -> tuple[Op, Sequence[Tensor | None]]:
        """Return the op that folds, and its operands between the kernel and the bias."""
        raise NotImplementedError

    def declines(self, match: Match) -> str | None:
        (y,) = match.first.results
        axis = _channel_axis(match.first)
        if not match.others or not all(isinstance(operand, Param) for operand in match.others):
            return "its other operand is computed, not stored"
        if not all(_is_stored(weight, match) for weight in match.first.present[1:]):
            return "the layer's own weights are computed, not stored"
        along = getattr(match.second.op, "axis", -1) % y.rank
        if along != axis or any(operand.shape != y.shape[axis:][:1] for operand in match.others):
            return "it does not have one number for each channel"
        for weight in match.first.present[1:] + match.others:
            if match.context.use_counts[weight] > 1:
                return f"the weight {weight.name} is shared"
        return None

    def build(self, match: Match) -> list[Node]:
        op = match.first.op
        x, kernel, bias = (tensor for _, tensor in match.first.named_operands())
        assert kernel
        layout = {"transposed": True, "groups": op.groups} if isinstance(op, ops.ConvTranspose) else {}
        fold, operands = self.fold_op(match, layout)
        bias_name = bias.name if bias else match.context.weight_names.take(f"{kernel.name.removesuffix('kernel')}bias")
        results = Tensor(kernel.name, kernel.shape, False), Tensor(bias_name, match.others[0].shape, False)
        folding = replace(match.second, op=fold, operands=(kernel, *operands, bias), results=results)
        return [folding, match.merge_nodes(op, x, *results)]


class FoldBatchNormIntoLinear(_Fold):
    name = "fold batch norm"
    second = (ops.BatchNorm,)

    def declines(self, match: Match) -> str | None:
        assert isinstance(match.second.op, ops.BatchNorm)
        if match.second.op.training:
            return "it uses the batch's statistics in inference too"
        stored = [tensor for name, tensor in match.second.named_operands()[1:] if tensor and name != "count"]
        return super().declines(Match(match.first, Node(match.second.op, tuple(stored), (), ""), match.context))

    def fold_op(self, match: Match, layout: dict[str, Any]) -> tuple[Op, Sequence[Tensor | None]]:
        assert isinstance(match.second.op, ops.BatchNorm)
        operands = [tensor for _, tensor in match.second.named_operands()[1:]]
        return ops.FoldBatchNorm(match.second.op.epsilon, **layout), operands


class FoldScaleIntoLinear(_Fold):
    name = "fold scale or bias"
    second = ops.Scale, ops.Shift, ops.Multiply, ops.Add

    def matches(self, match: Match) -> bool:
        op = match.second.op
        if isinstance(op, ops.Scale | ops.Shift):
            return match.second.operands[0] is match.first.results[0]
        is_plain_pair = len(match.second.operands) == 2 and not getattr(op, "weights", None)
        return is_plain_pair and [tensor.batched for tensor in match.others] == [False]

    def fold_op(self, match: Match, layout: dict[str, Any]) -> tuple[Op, Sequence[Tensor | None]]:
        if isinstance(match.second.op, ops.Shift | ops.Add):
            return ops.FoldScale(**layout), [None, *match.others]
        factor, *shift = match.others
        return ops.FoldScale(**layout), [factor, shift[0] if shift else None]
