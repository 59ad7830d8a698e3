"""Telling whether a binary classifier's single score is a logit or a probability."""

from collections.abc import Iterator

from nnlib.graph import Graph, Tensor, ops
from nnlib.training import expand_over_outputs
from translator.model.core import Model

_LINEAR = ops.Aligned | ops.BatchNorm | ops.Conv | ops.ConvTranspose | ops.Dense | ops.Dot
_TRANSPARENT = ops.CropLike | ops.Dropout | ops.Flatten | ops.Reshape | ops.Transpose | ops.GlobalPool | ops.Spatial


def classify_single_scores(model: Model) -> dict[str, str]:
    """Return "logit" or "probability" for each output that may have one channel, and is known to be either."""
    meanings = {}
    regression_outputs = _find_regression_outputs(model)
    for name, y in model.graph.hide_states().outputs.items():
        if y.rank > 1 and 1 not in (y.shape[1], y.shape[-1]):
            continue
        terms = set(_classify_terms(model.graph, y))
        if terms == {"probability"} or (terms == {"logit"} and name not in regression_outputs):
            (meanings[name],) = terms
    return meanings


def _classify_terms(graph: Graph, output: Tensor) -> Iterator[str]:
    """Yield what each term of the output is, looking through the layers that only move or pool values."""
    pending = [output]
    seen = {output}
    is_sum = False
    while pending:
        node = graph.makers.get(pending.pop())
        if node and isinstance(node.op, _TRANSPARENT | ops.Add):
            is_sum |= isinstance(node.op, ops.Add)
            terms = set(node.present if isinstance(node.op, ops.Add) else node.present[:1]) - seen
            pending += terms
            seen |= terms
        elif node and isinstance(node.op, ops.Sigmoid | ops.HardSigmoid) and not is_sum:
            yield "probability"
        else:
            yield "logit" if node and isinstance(node.op, _LINEAR) else "unknown"


def _find_regression_outputs(model: Model) -> set[str]:
    """Return the outputs whose loss, such as the squared error, shows that they are no logits."""
    losses = expand_over_outputs(model.objective.setup.losses, list(model.graph.outputs)) if model.objective else []
    return {
        loss.get("of")
        for loss in losses
        if isinstance(loss.get("of"), str)
        and loss.kind != "penalty"
        and not (loss.get("from_logits") or "hinge" in loss.kind)
    }
