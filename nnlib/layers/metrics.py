"""Metrics, which have no backward pass. In an accuracy, of equal scores the first class is the answer."""

from nnlib.common.arrays import Array, namespace
from nnlib.layers.loss_terms import class_indices, label_mask, reduce_terms, reshape_target

__all__ = ["accuracy"]


def accuracy(x: Array, labels: Array, *, axis: int = -1, top_k: int = 1, ignore_label: int | None = None) -> Array:
    """Return the share of positions at which the label is among the `top_k` best classes along `axis`."""
    is_label, kept = label_mask(labels, x, axis, ignore_label)
    label_score = namespace(x).where(is_label, x, 0).sum(axis, keepdims=True)
    ahead = (x > label_score) | ((x == label_score) & (is_label.cumsum(axis) == 0))
    is_right = (ahead.sum(axis, keepdims=True) < top_k) & (label_score == label_score)  # NaN is never right
    return reduce_terms(is_right.astype(x.dtype), "mean", kept)


def overall_accuracy(
    x: Array, labels: Array, *, axis: int = -1, top_k: int = 1, ignore_label: int | None = None
) -> Array:
    """Return the accuracy, counting a position with the ignored label as a wrong answer."""
    kept = class_indices(labels, x.shape[axis], ignore_label)[1]
    return accuracy(x, labels, axis=axis, top_k=top_k, ignore_label=ignore_label) * (int(kept.sum()) / kept.size)


def categorical_accuracy(x: Array, target: Array, *, axis: int = -1, top_k: int = 1) -> Array:
    """Return the accuracy, taking the target's largest cell along `axis` as the label."""
    return accuracy(x, reshape_target(target, x.shape).argmax(axis, keepdims=True), axis=axis, top_k=top_k)


def binary_accuracy(x: Array, target: Array, *, threshold: float = 0.5) -> Array:
    """Return the share of cells in which x > threshold equals the target."""
    return reduce_terms(((x > threshold) == reshape_target(target, x.shape)).astype(x.dtype), "mean")


def mean(x: Array) -> Array:
    """Return the mean of x, for a metric whose terms the network itself computes."""
    return reduce_terms(namespace(x).atleast_1d(x), "mean")
