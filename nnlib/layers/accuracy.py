"""The share of right answers. Of equal scores the first class is the answer. There is no backward pass."""

from nnlib.arrays import Array, namespace
from nnlib.layers.reduction import flat_like, one_hot, reduced


def accuracy(x: Array, labels: Array, *, axis: int = -1, top_k: int = 1, ignore_label: int | None = None) -> Array:
    """An answer is right if the label is among the `top_k` best classes along `axis`."""
    chosen, kept = one_hot(labels, x, axis, ignore_label)
    own = namespace(x).where(chosen, x, 0).sum(axis, keepdims=True)
    ahead = (x > own) | ((x == own) & (chosen.cumsum(axis) == 0))
    return reduced(((ahead.sum(axis, keepdims=True) < top_k) & (own == own)).astype(x.dtype), "mean", kept)


def categorical_accuracy(x: Array, target: Array, *, axis: int = -1, top_k: int = 1) -> Array:
    """The label is the target's largest cell along `axis`."""
    return accuracy(x, flat_like(target, x.shape).argmax(axis, keepdims=True), axis=axis, top_k=top_k)


def binary_accuracy(x: Array, target: Array, *, threshold: float = 0.5) -> Array:
    """Each cell answers 1 if it is above `threshold`, and 0 otherwise."""
    return reduced(((x > threshold) == flat_like(target, x.shape)).astype(x.dtype), "mean")
