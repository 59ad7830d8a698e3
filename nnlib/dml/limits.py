"""The parts of a training set-up that DML lacks. It refuses what would change the loss, and warns of the rest."""

from nnlib.dml import library
from nnlib.training.criteria import BoundCriterion
from nnlib.training.plan import Plan

USE_THE_CPU = "Train with the engine 'cpu' or 'gpu'"


def has_function(bound: BoundCriterion) -> bool:
    head = bound.operands[0].head
    assert head
    axes = bound.criterion.get("axes")
    sums_whole_samples = axes is None or set(axes) >= set(range(1, len(head.shape)))
    return f"{bound.criterion.kind}_forward" in library.functions() and sums_whole_samples


def check_supported(plan: Plan, training: bool) -> None:
    lacking = [
        f"the loss {loss.criterion.kind}{' along these axes' if loss.criterion.get('axes') else ''}"
        for loss in plan.losses + plan.validation_losses
        if not has_function(loss)
    ]
    lacking += [f"the mask of {bound.subject!r}" for bound in plan.losses + plan.metrics if bound.mask]
    if training:
        lacking += [f"the constraint on {name!r}" for name in plan.constraints]
    if lacking:
        raise ValueError(f"DML does not implement {', or '.join(dict.fromkeys(lacking))}. {USE_THE_CPU}")


def list_warnings(plan: Plan, training: bool) -> list[str]:
    warnings = []
    if names := [metric.name for metric in plan.metrics if not has_function(metric)]:
        warnings.append(f"DML does not compute the metrics {names}")
    if training and plan.sparse_steps:
        warnings.append(
            f"DML steps {list(plan.sparse_steps)} by the whole gradient. With this optimizer, Keras takes each use of "
            "a row apart or skips the unused rows, so its curve differs a little"
        )
    return warnings
