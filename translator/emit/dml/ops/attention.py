"""Attention, and causal masking."""

import math

from nnlib.graph import Tensor, ops
from translator.emit.dml.lowering import DmlLowering, check_not_batch_axis, fixed_sizes, lower
from translator.emit.dml.ops.arithmetic import broadcast_to


@lower.register
def _attention(
    op: ops.Attention, dml: DmlLowering, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None
) -> Tensor:
    _, queries, width = fixed_sizes(query.shape)
    if mask:
        if mask.rank == 3:  # the same for every head
            mask = dml.view(mask, (mask.shape[0], 1, *mask.shape[1:]))
        mask = broadcast_to(dml, mask, query, op.workspace(query.shape, key.shape))
    options: dict[str, object] = {
        "queries": queries,
        "keys": key.shape[1],
        "heads": op.heads,
        "scale": 1 / math.sqrt(width // op.heads) if op.scale is None else op.scale,
        "causal": op.causal,
        "fully_masked": op.fully_masked,
    }
    if op.dropout:
        options |= {"dropout": op.dropout, "training": dml.training_argument(op), **dml.new_random_stream()}
    return dml.call("attention", query=query, key=key, value=value, mask=mask, **options)


@lower.register
def _causal(op: ops.Causal, dml: DmlLowering, x: Tensor) -> Tensor:
    if x.shape[-2] is None:
        check_not_batch_axis(-2, x)
    return dml.call("causal", X=x, queries=x.shape[-2], keys=x.shape[-1], fill=op.fill)
