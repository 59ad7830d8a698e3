"""Metrics, which have no backward pass. In an accuracy, of equal scores the first class is the answer."""

from nnlib.common.arrays import Array, namespace
from nnlib.layers.loss_terms import class_indices, flat_like, one_hot, reduced

__all__ = ["accuracy"]


def accuracy(x: Array, labels: Array, *, axis: int = -1, top_k: int = 1, ignore_label: int | None = None) -> Array:
    """An answer is right if the label is among the `top_k` best classes along `axis`."""
    chosen, kept = one_hot(labels, x, axis, ignore_label)
    own = namespace(x).where(chosen, x, 0).sum(axis, keepdims=True)
    ahead = (x > own) | ((x == own) & (chosen.cumsum(axis) == 0))
    return reduced(((ahead.sum(axis, keepdims=True) < top_k) & (own == own)).astype(x.dtype), "mean", kept)


def overall_accuracy(
    x: Array, labels: Array, *, axis: int = -1, top_k: int = 1, ignore_label: int | None = None
) -> Array:
    """As `accuracy`, but a position with the ignored label counts as a wrong answer."""
    kept = class_indices(labels, x.shape[axis], ignore_label)[1]
    return accuracy(x, labels, axis=axis, top_k=top_k, ignore_label=ignore_label) * (int(kept.sum()) / kept.size)


def categorical_accuracy(x: Array, target: Array, *, axis: int = -1, top_k: int = 1) -> Array:
    """The label is the target's largest cell along `axis`."""
    return accuracy(x, flat_like(target, x.shape).argmax(axis, keepdims=True), axis=axis, top_k=top_k)


def binary_accuracy(x: Array, target: Array, *, threshold: float = 0.5) -> Array:
    """Each cell answers 1 if it is above `threshold`, and 0 otherwise."""
    return reduced(((x > threshold) == flat_like(target, x.shape)).astype(x.dtype), "mean")


def mean(x: Array) -> Array:
    """For a metric whose terms the network itself computes."""
    return reduced(namespace(x).atleast_1d(x), "mean")
