"""How train.dml counts the metrics of `nnlib.training.tallies`, and how it gets their values from the counts."""

from typing import Any

from nnlib.dml.spelling import column, scalar
from nnlib.training.criteria import BoundCriterion
from nnlib.training.tallies import TALLIES

_CELLS = ("true_negatives", "false_positives", "false_negatives", "true_positives")
_COUNTERS = {
    "root_mean_squared_error": "count_squared_errors",
    **dict.fromkeys(("precision", "recall", *_CELLS), "count_decisions"),
    "auc": "count_scores",
    "mean_iou": "count_classes",
    "categorical_mean_iou": "count_one_hot_classes",
    "binary_iou": "count_two_classes",
}


def is_tally(bound: BoundCriterion) -> bool:
    return bound.criterion.kind in TALLIES


def _size_along(bound: BoundCriterion, axis: int) -> int:
    assert bound.operands[0].head
    return bound.operands[0].head.shape[axis] or 1


def counts_shape(bound: BoundCriterion) -> tuple[int, ...]:
    """Return the shape of the counts in Python. DML has the same cells in a row."""
    metric = bound.criterion
    match _COUNTERS[metric.kind]:
        case "count_squared_errors":
            return (2,)
        case "count_scores":
            labels = _size_along(bound, -1) if metric.get("multi_label") else 1
            return labels, 2, metric.get("thresholds")
        case "count_classes" | "count_one_hot_classes":
            return (_size_along(bound, metric.get("axis")),) * 2
    return 2, 2


def find_counter(bound: BoundCriterion) -> tuple[str, dict[str, Any]]:
    """Return the counting function, and the arguments that it takes beside the metric's options."""
    counter = _COUNTERS[bound.criterion.kind]
    if counter == "count_decisions":
        return counter, {"size": _size_along(bound, -1)}
    if counter == "count_scores":
        return counter, {"labels": counts_shape(bound)[0]}
    return counter, {}


def spell_value(bound: BoundCriterion) -> tuple[str, str]:
    """Return an ending for the metric's label, and its value from the row `counts`.

    The script has only means over the samples, so it gives a plain count as one for each sample.
    """
    metric = bound.criterion
    shape = counts_shape(bound)
    if metric.kind in _CELLS:
        return "_per_sample", f"as.scalar(counts[1, {_CELLS.index(metric.kind) + 1}])"
    if metric.kind in ("precision", "recall"):
        errors_column = 2 if metric.kind == "precision" else 3
        return "", f"as.scalar(share_of(counts[1, 4], counts[1, 4] + counts[1, {errors_column}]))"
    if metric.kind == "auc":
        return "", f"finish_area(counts, {shape[-1]}, {scalar(metric.get('precision_recall'))})"
    if metric.kind == "root_mean_squared_error":
        return "", "sqrt(as.scalar(counts[1, 1] / counts[1, 2]))"
    chosen = metric.options.get("classes", range(shape[0]))
    return "", f"finish_iou(counts, {column([int(each in chosen) for each in range(shape[0])])})"
