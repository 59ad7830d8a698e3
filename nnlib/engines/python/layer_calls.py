"""A graph's nodes as calls of layer functions, each with the tensors that may be freed after it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nnlib import layers
from nnlib.graph import Node, Op, Tensor, ops
from nnlib.layers import chains

Values = dict[Any, Any]
"""Arrays by their tensors."""
_RECORDABLE = (
    ops.Aligned, ops.AlongAxis, ops.Attention, ops.Broadcasting, ops.Chain, ops.Concat, ops.ConcatInPlace, ops.Crop,
    ops.CropLike, ops.Elementwise, ops.Flatten, ops.FoldSteps, ops.GlobalPool, ops.Lrn, ops.Pad, ops.Pool, ops.Prelu,
    ops.Product, ops.Recurrent, ops.Reshape, ops.Split, ops.StridedSlice, ops.Transpose, ops.UnfoldSteps, ops.Upsample,
)  # fmt: skip
"""Ops whose Python does not branch on values, except through `nnlib.engines.cpu.recording` or `inspects_values`."""


class NodeCall(NamedTuple):
    functions: Mapping[str, Any]
    """The function is looked up there whenever Python calls it, as in a script."""
    name: str
    keywords: dict[str, Any]
    operands: Sequence[Tensor | None]
    results: Sequence[Tensor]
    returns_several: bool
    last_uses: Sequence[Tensor]
    op: Op

    def compute(self, *arrays: Any) -> Sequence[Any]:
        result = self.functions[self.name](*arrays, **self.keywords)
        return result if self.returns_several else [result]


def may_record(call: NodeCall) -> bool:
    """Whether its kernels may be launched again without it."""
    # A program may have put a function of its own there.
    is_ours = call.functions[call.name] is (getattr(layers, call.name, None) or getattr(chains, call.name))
    return is_ours and isinstance(call.op, _RECORDABLE) and not call.op.inspects_values


def list_calls(nodes: Sequence[Node], kept: Sequence[Tensor], functions: Mapping[str, Any]) -> list[NodeCall]:
    still_needed = set(kept)
    calls = []
    for node in reversed(nodes):
        op = node.op
        last_uses = {*node.present, *node.results} - still_needed
        still_needed |= last_uses
        home = functions if op.name in functions else vars(chains)
        returns_several = bool(op.cache or op.several_results)
        keywords = op.keywords(op.name)
        calls.append(NodeCall(home, op.name, keywords, node.operands, node.results, returns_several, [*last_uses], op))
    return calls[::-1]


def run_calls(calls: Sequence[NodeCall], values: Values) -> None:
    read = values.__getitem__
    for functions, name, keywords, operands, results, returns_several, last_uses, _ in calls:
        if returns_several:
            values.update(zip(results, functions[name](*map(read, operands), **keywords), strict=False))
        else:
            values[results[0]] = functions[name](*map(read, operands), **keywords)
        for tensor in last_uses:
            del values[tensor]
