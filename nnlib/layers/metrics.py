"""Metrics, which have no backward pass. In an accuracy, of equal scores the first class is the answer."""

from nnlib.common.arrays import Array, namespace
from nnlib.layers.loss_terms import label_indices, number_classes, reduce_terms, reshape_target
from nnlib.reference.formulas import formula
from nnlib.reference.sums import sum_over

__all__ = ["accuracy"]


@formula
def _is_ahead(x: Array, label_score: Array, classes: Array, labels: Array) -> Array:
    return namespace(x).where(classes < labels, x >= label_score, x > label_score).astype(classes.dtype)


def label_hits(x: Array, labels: Array, axis: int, top_k: int, ignore_label: int | None) -> tuple[Array, Array]:
    """Return at each position whether the label is among the `top_k` best classes, and whether it is not ignored."""
    indices, kept = label_indices(labels, x, axis, ignore_label)
    label_score = namespace(x).take_along_axis(x, indices, axis)
    classes = number_classes(x, axis)
    ahead = sum_over(_is_ahead(x, label_score, classes, indices.astype(classes.dtype)), (axis,))
    is_right = (ahead < top_k) & (label_score == label_score)  # NaN is never right
    return is_right.astype(x.dtype), kept


def accuracy(x: Array, labels: Array, *, axis: int = -1, top_k: int = 1, ignore_label: int | None = None) -> Array:
    """Return the share of positions at which the label is among the `top_k` best classes along `axis`."""
    hits, kept = label_hits(x, labels, axis, top_k, ignore_label)
    return reduce_terms(hits, "mean", kept)


def overall_accuracy(
    x: Array, labels: Array, *, axis: int = -1, top_k: int = 1, ignore_label: int | None = None
) -> Array:
    """Return the accuracy, counting a position with the ignored label as a wrong answer."""
    hits, kept = label_hits(x, labels, axis, top_k, ignore_label)
    return reduce_terms(hits, "full", kept)


def categorical_accuracy(x: Array, target: Array, *, axis: int = -1, top_k: int = 1) -> Array:
    """Return the accuracy, taking the target's largest cell along `axis` as the label."""
    return accuracy(x, reshape_target(target, x.shape).argmax(axis, keepdims=True), axis=axis, top_k=top_k)


def binary_hits(x: Array, target: Array, threshold: float) -> Array:
    return ((x > threshold) == reshape_target(target, x.shape)).astype(x.dtype)


def binary_accuracy(x: Array, target: Array, *, threshold: float = 0.5) -> Array:
    """Return the share of cells in which x > threshold equals the target."""
    return reduce_terms(binary_hits(x, target, threshold), "mean")


def mean(x: Array) -> Array:
    """Return the mean of x, for a metric whose terms the network itself computes."""
    return reduce_terms(namespace(x).atleast_1d(x), "mean")
