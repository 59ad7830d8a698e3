"""Operator fusion: a residual sum or a ReLU is applied while the layer's result is still in registers."""

from dataclasses import replace

from nnlib.common.dtypes import DType
from nnlib.graph import ops
from nnlib.graph.core import Node
from nnlib.graph.op import Op
from nnlib.graph.rewrites.rewriter import Match, Rule


def _as_fused(op: Op) -> ops.Fused:
    if isinstance(op, ops.Fused):
        return op
    return (ops.FusedConv if isinstance(op, ops.Conv) else ops.FusedDense)(**vars(op))


class FuseResidual(Rule):
    name = "fuse a residual sum"
    first = (ops.Conv, ops.Dense)
    second = (ops.Add,)

    def matches(self, match: Match) -> bool:
        return len(match.second.operands) > 2 or all(tensor.batched for tensor in match.others)

    def declines(self, match: Match) -> str | None:
        if len(match.second.operands) != 2 or not match.others or match.second.op != ops.Add():
            return "it is not a plain sum of two"
        return None if match.others[0].shape == match.first.results[0].shape else "the sum broadcasts"

    def build(self, match: Match) -> list[Node]:
        operands = (tensor for _, tensor in match.first.named_operands())
        return [match.merge_nodes(_as_fused(match.first.op), *operands, *match.others)]


class FuseRelu(Rule):
    name = "fuse ReLU"
    first = (ops.Conv, ops.Dense, ops.FusedConv, ops.FusedDense)
    second = (ops.Relu,)

    def declines(self, match: Match) -> str | None:
        assert isinstance(match.second.op, ops.Relu)
        if _as_fused(match.first.op).relu:
            return "the layer ends in a ReLU already"
        return "it has a threshold" if match.second.op.threshold else None

    def build(self, match: Match) -> list[Node]:
        relu = match.second.op
        assert isinstance(relu, ops.Relu)
        op = replace(_as_fused(match.first.op), relu=True, slope=relu.slope, ceiling=relu.ceiling)
        return [match.merge_nodes(op, *match.first.operands)]


class FuseReluWithMaxPool(Rule):
    """Pool first and apply the ReLU to the fewer values: a non-decreasing function commutes with a maximum."""

    name = "fuse ReLU with max pooling"
    first = second = ops.Relu, ops.MaxPool

    def matches(self, match: Match) -> bool:
        are_floats = match.first.results[0].dtype is DType.FLOAT
        return are_floats and type(match.first.op) is not type(match.second.op)

    def _parts(self, match: Match) -> tuple[ops.Relu, ops.MaxPool]:
        relu, pool = sorted([match.first.op, match.second.op], key=lambda op: isinstance(op, ops.MaxPool))
        assert isinstance(relu, ops.Relu)
        assert isinstance(pool, ops.MaxPool)
        return relu, pool

    def declines(self, match: Match) -> str | None:
        relu, _ = self._parts(match)
        return "the ReLU has a threshold or a negative slope" if relu.threshold or relu.slope < 0 else None

    def build(self, match: Match) -> list[Node]:
        relu, pool = self._parts(match)
        op = ops.ReluMaxPool(**vars(pool), slope=relu.slope, ceiling=relu.ceiling)
        return [match.merge_nodes(op, *match.first.operands)]
