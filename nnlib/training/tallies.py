"""Metrics that are no mean of their batches' values. A batch gives counts, and an epoch's summed counts give the value.

A counting function takes the tensor, its target, and a weight that broadcasts against the tensor.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from nnlib.common.arrays import Array, on_host
from nnlib.layers.activations import sigmoid
from nnlib.layers.loss_terms import label_indices, reshape_target

Options = Mapping[str, Any]


def _ratio(numerator: Array, denominator: Array) -> Array:
    """Divide, with 0 for nothing out of nothing."""
    return np.divide(numerator, denominator, out=np.zeros(np.shape(numerator)), where=denominator != 0)


def finish_mean(counts: Array, options: Options) -> float:
    """From a sum of weighted terms, and that of their weights."""
    return float(_ratio(*counts))


def _count_pairs(actual: Array, predicted: Array, weight: Array, sizes: tuple[int, int]) -> Array:
    """Return the summed weight of each pair of an actual class and a predicted one."""
    pairs = (actual * sizes[1] + predicted).astype("int64")
    weights = np.broadcast_to(on_host(weight), pairs.shape).ravel()
    return np.bincount(pairs.ravel(), weights, sizes[0] * sizes[1]).reshape(sizes)


def _count_squared_errors(x: Array, target: Array, weight: Array) -> Array:
    squares = (x - reshape_target(target, x.shape)) ** 2
    return np.array([float((squares * weight).sum(dtype="float64")), float(weight.sum()) * x.size / weight.size])


def _count_decisions(
    x: Array,
    target: Array,
    weight: Array,
    *,
    threshold: float | None = None,
    top_k: int | None = None,
    class_id: int | None = None,
) -> Array:
    """Return [[TN, FP], [FN, TP]]. A cell is positive above `threshold`, which without `top_k` is 0.5 by default."""
    scores = on_host(x)
    actual = on_host(reshape_target(target, x.shape)) != 0
    if threshold is None:
        threshold = -np.inf if top_k else 0.5
    predicted = scores > threshold
    if top_k:
        predicted &= np.argsort(-scores, kind="stable").argsort() < top_k
    if class_id is not None:
        if class_id >= x.shape[-1]:
            raise ValueError(f"class_id is {class_id}, but there are {x.shape[-1]} classes")
        weight = on_host(weight) * (np.arange(x.shape[-1]) == class_id)
    return _count_pairs(actual, predicted, weight, (2, 2))


def _count_scores(
    x: Array,
    target: Array,
    weight: Array,
    *,
    precision_recall: bool = False,
    thresholds: int = 200,
    multi_label: bool = False,
    from_logits: bool = False,
) -> Array:
    """Return (labels, 2, thresholds): the negatives and the positives between each threshold and the next."""
    scores = on_host(sigmoid(x) if from_logits else x)
    bins = np.maximum(np.ceil(np.nan_to_num(scores).clip(0, 1) * (thresholds - 1)) - 1, 0).astype("int64")
    labels = x.shape[-1] if multi_label else 1
    groups = 2 * np.arange(labels) + (on_host(reshape_target(target, x.shape)) != 0)
    return _count_pairs(groups, bins, weight, (2 * labels, thresholds)).reshape(labels, 2, thresholds)


def _finish_area(counts: Array, options: Options) -> float:
    above = counts[..., ::-1].cumsum(-1)[..., ::-1]
    fp, tp = above[:, 0], above[:, 1]
    if not options.get("precision_recall"):
        recall = _ratio(tp, tp[:, :1])
        false_positive_rate = _ratio(fp, fp[:, :1])
        return float((-np.diff(false_positive_rate) * (recall[:, 1:] + recall[:, :-1]) / 2).sum(1).mean())
    # Davis and Goadrich's interpolation: between two thresholds, the true positives are linear in all positives.
    positives = tp + fp
    slope = _ratio(np.diff(tp), np.diff(positives))
    intercept = tp[:, 1:] - slope * positives[:, 1:]
    growth = np.maximum(_ratio(positives[:, :-1], positives[:, 1:]), 1)
    return float(_ratio(slope * (intercept * np.log(growth) - np.diff(tp)), tp[:, :1]).sum(1).mean())


def _count_classes(
    x: Array,
    labels: Array,
    weight: Array,
    *,
    axis: int = -1,
    ignore_label: int | None = None,
    classes: Sequence[int] | None = None,
) -> Array:
    """Return the confusion matrix, with a row for each actual class."""
    actual, kept = map(on_host, label_indices(labels, x, axis, ignore_label))
    predicted = on_host(x.argmax(axis, keepdims=True))
    return _count_pairs(actual, predicted, on_host(weight) * kept, (x.shape[axis], x.shape[axis]))


def _count_one_hot_classes(
    x: Array,
    target: Array,
    weight: Array,
    *,
    axis: int = -1,
    ignore_label: int | None = None,
    classes: Sequence[int] | None = None,
) -> Array:
    labels = reshape_target(target, x.shape).argmax(axis, keepdims=True)
    return _count_classes(x, labels, weight, axis=axis, ignore_label=ignore_label)


def _count_two_classes(
    x: Array, target: Array, weight: Array, *, threshold: float = 0.5, classes: Sequence[int] | None = None
) -> Array:
    return _count_pairs(on_host(reshape_target(target, x.shape)) >= 1, on_host(x) >= threshold, weight, (2, 2))


def _finish_iou(confusion: Array, options: Options) -> float:
    """Return the mean intersection over union of those `classes` that occur or are predicted."""
    intersections = confusion.diagonal()
    unions = confusion.sum(0) + confusion.sum(1) - intersections
    is_counted = (unions > 0) & np.isin(np.arange(len(unions)), options.get("classes", range(len(unions))))
    return float(_ratio(_ratio(intersections, unions)[is_counted].sum(), is_counted.sum()))


@dataclass(frozen=True)
class Tally:
    count: Callable[..., Array]
    finish: Callable[[Array, Options], float]
    best: Literal["min", "max"]
    """Which way is better, for the callbacks that monitor it."""


TALLIES = {
    "root_mean_squared_error": Tally(_count_squared_errors, lambda counts, _: float(_ratio(*counts)) ** 0.5, "min"),
    "precision": Tally(_count_decisions, lambda counts, _: float(_ratio(counts[1, 1], counts[:, 1].sum())), "max"),
    "recall": Tally(_count_decisions, lambda counts, _: float(_ratio(counts[1, 1], counts[1].sum())), "max"),
    "true_negatives": Tally(_count_decisions, lambda counts, _: float(counts[0, 0]), "max"),
    "false_positives": Tally(_count_decisions, lambda counts, _: float(counts[0, 1]), "min"),
    "false_negatives": Tally(_count_decisions, lambda counts, _: float(counts[1, 0]), "min"),
    "true_positives": Tally(_count_decisions, lambda counts, _: float(counts[1, 1]), "max"),
    "auc": Tally(_count_scores, _finish_area, "max"),
    "mean_iou": Tally(_count_classes, _finish_iou, "max"),
    "categorical_mean_iou": Tally(_count_one_hot_classes, _finish_iou, "max"),
    "binary_iou": Tally(_count_two_classes, _finish_iou, "max"),
}
