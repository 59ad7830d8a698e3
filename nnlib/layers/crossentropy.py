"""Losses that compare distributions. Each returns one number, and its backward function returns dx.

With `from_logits`, x holds scores from before the softmax or sigmoid, and the result is exact however large they are.
Otherwise it holds probabilities, which are kept 1e-7 away from 0 and 1.
"""

import math
from collections.abc import Sequence

from nnlib.common.arrays import Array, namespace
from nnlib.layers.activations import sigmoid, softplus
from nnlib.layers.distributions import log_softmax, softmax
from nnlib.layers.loss_terms import (
    label_indices,
    mark_labels,
    number_classes,
    reduce_terms,
    reduction_divisor,
    reshape_target,
)
from nnlib.reference.formulas import formula

__all__ = [
    "binary_crossentropy", "binary_crossentropy_backward", "negative_log_likelihood",
    "negative_log_likelihood_backward", "sparse_categorical_crossentropy", "sparse_categorical_crossentropy_backward",
    "weighted_crossentropy", "weighted_crossentropy_backward",
]  # fmt: skip

LOW = 1e-7
HIGH = 1 - 2**-23  # 1 - 1e-7, as float32 holds it
MIN_LIKELIHOOD = 1e-20


def clip_probabilities(x: Array) -> Array:
    return namespace(x).clip(x, LOW, HIGH)


def is_unclipped(x: Array) -> Array:
    return (x >= LOW) & (x <= HIGH)


def smooth_labels(target: Array, x: Array, smoothing: float, classes: int) -> Array:
    return reshape_target(target, x.shape) * (1 - smoothing) + smoothing / classes


def categorical_crossentropy(
    x: Array,
    target: Array,
    *,
    axis: int = -1,
    from_logits: bool = False,
    smoothing: float = 0.0,
    reduction: str = "mean",
) -> Array:
    """Return the cross-entropy with `target`, which holds a distribution along `axis` at each position."""
    target = smooth_labels(target, x, smoothing, x.shape[axis])
    if from_logits:
        log_probabilities = log_softmax(x, axis=axis)
    else:
        log_probabilities = namespace(x).log(clip_probabilities(x / x.sum(axis, keepdims=True)))
    return reduce_terms(-(target * log_probabilities).sum(axis, keepdims=True), reduction)


def categorical_crossentropy_backward(
    dout: Array,
    x: Array,
    target: Array,
    *,
    axis: int = -1,
    from_logits: bool = False,
    smoothing: float = 0.0,
    reduction: str = "mean",
) -> Array:
    """Return dx, the gradient of `categorical_crossentropy`."""
    target = smooth_labels(target, x, smoothing, x.shape[axis])
    total = x.sum(axis, keepdims=True)
    factor = dout / reduction_divisor(reduction, total)
    if from_logits:
        # As TensorFlow has it, which is the exact gradient where the target sums to 1.
        return factor * (softmax(x, axis=axis) - target)
    probabilities = x / total
    dprobabilities = -target * is_unclipped(probabilities) / clip_probabilities(probabilities)
    return factor * (dprobabilities - (dprobabilities * probabilities).sum(axis, keepdims=True)) / total


def _label_terms(indices: Array, x: Array, axis: int, from_logits: bool, ceiling: float) -> Array:
    """Return each position's cross-entropy, keeping `axis`."""
    xp = namespace(x)
    log_probabilities = log_softmax(x if from_logits else xp.log(clip_probabilities(x)), axis=axis)
    return xp.minimum(-xp.take_along_axis(log_probabilities, indices, axis), ceiling)


def sparse_categorical_crossentropy(
    x: Array,
    labels: Array,
    *,
    axis: int = -1,
    from_logits: bool = False,
    ignore_label: int | None = None,
    ceiling: float = math.inf,
    reduction: str = "mean",
) -> Array:
    """Return the cross-entropy with `labels`, which holds a class from 0 at each position.

    Each term is capped at `ceiling`, which the gradient ignores.
    """
    indices, kept = label_indices(labels, x, axis, ignore_label)
    terms = _label_terms(indices, x, axis, from_logits, ceiling)
    return reduce_terms(terms, reduction, kept)


@formula
def _subtract_labels(probabilities: Array, classes: Array, labels: Array, factors: Array) -> Array:
    return (probabilities - (classes == labels)) * factors


def sparse_categorical_crossentropy_backward(
    dout: Array,
    x: Array,
    labels: Array,
    *,
    axis: int = -1,
    from_logits: bool = False,
    ignore_label: int | None = None,
    reduction: str = "mean",
) -> Array:
    """Return dx, the gradient of `sparse_categorical_crossentropy`."""
    indices, kept = label_indices(labels, x, axis, ignore_label)
    logits = x if from_logits else namespace(x).log(clip_probabilities(x))
    probabilities = softmax(logits, axis=axis)
    classes = number_classes(x, axis)
    factors = (kept * (dout / reduction_divisor(reduction, kept, kept))).astype(probabilities.dtype)
    dlogits = _subtract_labels(probabilities, classes, indices.astype(classes.dtype), factors)
    return dlogits if from_logits else dlogits * is_unclipped(x) / clip_probabilities(x)


def _label_weights(indices: Array, x: Array, class_weights: Sequence[float], axis: int) -> Array:
    """Return the weight of each position's label, keeping `axis`."""
    if len(class_weights) != x.shape[axis]:
        raise ValueError(f"there are {len(class_weights)} class weights for {x.shape[axis]} classes")
    return namespace(x).asarray(class_weights, x.dtype)[indices]


def weighted_crossentropy(
    x: Array,
    labels: Array,
    *,
    class_weights: Sequence[float] = (),
    axis: int = -1,
    from_logits: bool = False,
    ignore_label: int | None = None,
    ceiling: float = math.inf,
    reduction: str = "mean",
) -> Array:
    """Return `sparse_categorical_crossentropy`, with each term multiplied by the weight of its label's class.

    The mean divides by the number of labels, not by the sum of their weights.
    """
    indices, kept = label_indices(labels, x, axis, ignore_label)
    terms = _label_terms(indices, x, axis, from_logits, ceiling)
    return reduce_terms(terms * _label_weights(indices, x, class_weights, axis), reduction, kept)


def weighted_crossentropy_backward(
    dout: Array,
    x: Array,
    labels: Array,
    *,
    class_weights: Sequence[float] = (),
    axis: int = -1,
    from_logits: bool = False,
    ignore_label: int | None = None,
    reduction: str = "mean",
) -> Array:
    """Return dx, the gradient of `weighted_crossentropy`."""
    indices, _ = label_indices(labels, x, axis, ignore_label)
    dx = sparse_categorical_crossentropy_backward(
        dout, x, labels, axis=axis, from_logits=from_logits, ignore_label=ignore_label, reduction=reduction
    )
    return dx * _label_weights(indices, x, class_weights, axis)


def _binary_target(target: Array, x: Array, smoothing: float, ignore_label: int | None) -> tuple[Array, Array]:
    target = reshape_target(target, x.shape)
    kept = namespace(x).ones(x.shape, "bool") if ignore_label is None else namespace(x).trunc(target) != ignore_label
    return smooth_labels(target, x, smoothing, 2), kept


def binary_crossentropy(
    x: Array,
    target: Array,
    *,
    from_logits: bool = False,
    smoothing: float = 0.0,
    ignore_label: int | None = None,
    epsilon: float = 0.0,
    reduction: str = "mean",
) -> Array:
    """Return the binary cross-entropy of each cell with its target. `epsilon` is added before each logarithm."""
    xp = namespace(x)
    target, kept = _binary_target(target, x, smoothing, ignore_label)
    if from_logits:
        return reduce_terms(target * softplus(-x) + (1 - target) * softplus(x), reduction, kept)
    probabilities = clip_probabilities(x)
    terms = -target * xp.log(probabilities + epsilon) - (1 - target) * xp.log(1 + epsilon - probabilities)
    return reduce_terms(terms, reduction, kept)


def binary_crossentropy_backward(
    dout: Array,
    x: Array,
    target: Array,
    *,
    from_logits: bool = False,
    smoothing: float = 0.0,
    ignore_label: int | None = None,
    epsilon: float = 0.0,
    reduction: str = "mean",
) -> Array:
    """Return dx, the gradient of `binary_crossentropy`."""
    target, kept = _binary_target(target, x, smoothing, ignore_label)
    factor = dout / reduction_divisor(reduction, x, kept)
    if from_logits:
        return (sigmoid(x) - target) * kept * factor
    probabilities = clip_probabilities(x)
    dterms = (1 - target) / (1 + epsilon - probabilities) - target / (probabilities + epsilon)
    return dterms * (kept & is_unclipped(x)) * factor


def kl_divergence(x: Array, target: Array, *, axis: int = -1, reduction: str = "mean") -> Array:
    """Return sum(target * log(target / x)) along `axis`, with both held between 1e-7 and 1."""
    xp = namespace(x)
    target = xp.clip(reshape_target(target, x.shape), LOW, 1)
    return reduce_terms((target * xp.log(target / xp.clip(x, LOW, 1))).sum(axis, keepdims=True), reduction)


def kl_divergence_backward(dout: Array, x: Array, target: Array, *, axis: int = -1, reduction: str = "mean") -> Array:
    """Return dx, the gradient of `kl_divergence`."""
    xp = namespace(x)
    factor = dout / reduction_divisor(reduction, x.sum(axis, keepdims=True))
    return -xp.clip(reshape_target(target, x.shape), LOW, 1) / xp.clip(x, LOW, 1) * ((x >= LOW) & (x <= 1)) * factor


def negative_log_likelihood(x: Array, labels: Array) -> Array:
    """Return the mean of -log(max(probability of the label, 1e-20)). Each sample of x is one distribution."""
    xp = namespace(x)
    likelihoods = (x * mark_labels(labels, x)).reshape(len(x), -1).sum(1)
    return reduce_terms(-xp.log(xp.maximum(likelihoods, MIN_LIKELIHOOD)), "batch")


def negative_log_likelihood_backward(dout: Array, x: Array, labels: Array) -> Array:
    """Return dx, the gradient of `negative_log_likelihood`."""
    return mark_labels(labels, x) / namespace(x).maximum(x, MIN_LIKELIHOOD) * (-dout / len(x))
