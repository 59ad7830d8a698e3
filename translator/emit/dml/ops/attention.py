"""Attention."""

import math

from nnlib.graph import Tensor, ops
from translator.emit.dml.lowering import DmlLowering, lower, sizes
from translator.emit.dml.ops.arithmetic import stretched


@lower.register
def _attention(
    op: ops.Attention, to: DmlLowering, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None
) -> Tensor:
    _, queries, width = sizes(query.shape)
    if mask:
        mask = to.view(mask, (mask.shape[0], 1, *mask.shape[1:])) if mask.rank == 3 else mask
        mask = stretched(to, mask, query, op.workspace(query.shape, key.shape))
    options: dict[str, object] = {
        "queries": queries,
        "keys": key.shape[1],
        "heads": op.heads,
        "scale": 1 / math.sqrt(width // op.heads) if op.scale is None else op.scale,
        "causal": op.causal,
        "fully_masked": op.fully_masked,
    }
    if op.dropout:
        options |= {"dropout": op.dropout, "training": to.mode(op), **to.randomness()}
    return to.call("attention", query=query, key=key, value=value, mask=mask, **options)
