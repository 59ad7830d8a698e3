"""The parts of a training set-up that DML lacks, which it refuses by name."""

from nnlib.dml import library
from nnlib.dml.tally_spelling import is_tally
from nnlib.training.criteria import BoundCriterion
from nnlib.training.plan import Plan

USE_THE_CPU = "Train with the engine 'cpu' or 'gpu'"


def has_function(bound: BoundCriterion) -> bool:
    head = bound.operands[0].head
    assert head
    axes = bound.criterion.get("axes")
    sums_whole_samples = axes is None or set(axes) >= set(range(1, len(head.shape)))
    return is_tally(bound) or (f"{bound.criterion.kind}_forward" in library.functions() and sums_whole_samples)


def check_supported(plan: Plan, training: bool) -> None:
    lacking = [
        f"the loss {loss.criterion.kind}{' along these axes' if loss.criterion.get('axes') else ''}"
        for loss in plan.losses + plan.validation_losses
        if not has_function(loss)
    ]
    ways_out = [USE_THE_CPU]
    metrics = [f"the metric {metric.name!r}" for metric in plan.metrics if not has_function(metric)]
    if training and plan.setup.iter_size > 1:  # a step weights its batches equally, which a short one's counts are not
        metrics += [f"the metric {metric.name!r} with an iter_size" for metric in plan.metrics if is_tally(metric)]
    if metrics:
        lacking += metrics
        ways_out.append("choose others with metrics= or --metric")
    lacking += [f"the mask of {bound.subject!r}" for bound in plan.losses + plan.metrics if bound.mask]
    if training:
        lacking += [f"the constraint on {name!r}" for name in plan.constraints]
    if lacking:
        raise ValueError(f"DML does not implement {', or '.join(dict.fromkeys(lacking))}. {', or '.join(ways_out)}")
