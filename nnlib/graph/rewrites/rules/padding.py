"""Merging a layer of zero padding into the window that slides over it, where no number changes."""

from dataclasses import replace

from nnlib.common import geometry
from nnlib.graph import ops
from nnlib.graph.core import Node
from nnlib.graph.rewrites.rewriter import Match, Rule


def _is_non_negative(node: Node | None) -> bool:
    op = node.op if node else None
    if (isinstance(op, ops.Relu) and op.threshold >= 0) or (isinstance(op, ops.Fused) and op.relu):
        return not op.slope and (op.ceiling or 0) >= 0
    return False


class MergePadding(Rule):
    name = "merge padding"
    first = (ops.Pad,)
    second = (ops.Conv, ops.MaxPool, ops.AvgPool)

    def _parts(self, match: Match) -> tuple[ops.Pad, ops.Conv | ops.Pool, int]:
        pad, op = match.first.op, match.second.op
        assert isinstance(pad, ops.Pad)
        assert isinstance(op, ops.Conv | ops.Pool)
        return pad, op, match.first.results[0].rank - 2

    def _total_padding(self, match: Match) -> tuple[tuple[int, int], ...]:
        pad, op, rank = self._parts(match)
        both = zip(*(geometry.margin_pairs("padding", each.padding, rank) for each in (pad, op)), strict=True)
        return tuple((a[0] + b[0], a[1] + b[1]) for a, b in both)

    def declines(self, match: Match) -> str | None:
        pad, op, rank = self._parts(match)
        if pad.channels_last != op.channels_last:
            return "the two disagree on which axis holds the channels"
        if op.padding == "same" or (isinstance(op, ops.Pool) and op.ceil):
            return "the window's own padding depends on the input's size"
        if isinstance(op, ops.AvgPool) and not op.count_padding:
            if any(map(any, geometry.margin_pairs("padding", op.padding, rank))):
                return "the average counts the zeros, but not its own padding"
        elif isinstance(op, ops.MaxPool):
            if not _is_non_negative(match.context.producers.get(match.first.present[0])):
                return "a zero could win the maximum"
            windows = geometry.positive_per_axis("window", op.window, rank)
            if any(max(pair) >= window for pair, window in zip(self._total_padding(match), windows, strict=True)):
                return "a window could hold nothing but padding"
        return None

    def build(self, match: Match) -> list[Node]:
        op = replace(self._parts(match)[1], padding=self._total_padding(match))
        op = replace(op, count_padding=True) if isinstance(op, ops.AvgPool) else op
        return [match.merge_nodes(op, *match.first.operands, *match.second.operands[1:])]
