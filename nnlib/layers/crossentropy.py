"""Losses that compare distributions. Each returns one number, and its backward function returns dx.

With `from_logits`, x holds scores from before the softmax or sigmoid, and the result is exact however large they are.
Otherwise it holds probabilities, which are kept 1e-7 away from 0 and 1.
"""

import math

from nnlib.common.arrays import Array, namespace
from nnlib.layers.activations import sigmoid, softplus
from nnlib.layers.distributions import log_softmax, softmax
from nnlib.layers.loss_terms import divisor, flat_like, one_hot, reduced

__all__ = [
    "binary_crossentropy", "binary_crossentropy_backward", "negative_log_likelihood",
    "negative_log_likelihood_backward", "sparse_categorical_crossentropy", "sparse_categorical_crossentropy_backward",
]  # fmt: skip

LOW = 1e-7
HIGH = 1 - 2**-23  # 1 - 1e-7, as float32 holds it
_LEAST_LIKELIHOOD = 1e-20


def _clipped(x: Array) -> Array:
    return namespace(x).clip(x, LOW, HIGH)


def _unclipped(x: Array) -> Array:
    return (x >= LOW) & (x <= HIGH)


def _smoothed(target: Array, x: Array, smoothing: float, classes: int) -> Array:
    return flat_like(target, x.shape) * (1 - smoothing) + smoothing / classes


def categorical_crossentropy(
    x: Array,
    target: Array,
    *,
    axis: int = -1,
    from_logits: bool = False,
    smoothing: float = 0.0,
    reduction: str = "mean",
) -> Array:
    """`target` holds a distribution along `axis` at each position."""
    target = _smoothed(target, x, smoothing, x.shape[axis])
    logs = log_softmax(x, axis=axis) if from_logits else namespace(x).log(_clipped(x / x.sum(axis, keepdims=True)))
    return reduced(-(target * logs).sum(axis, keepdims=True), reduction)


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
    target, total = _smoothed(target, x, smoothing, x.shape[axis]), x.sum(axis, keepdims=True)
    share = dout / divisor(reduction, total)
    if from_logits:
        # As TensorFlow has it, which is the exact gradient where the target sums to 1.
        return share * (softmax(x, axis=axis) - target)
    chances = x / total
    dchances = -target * _unclipped(chances) / _clipped(chances)
    return share * (dchances - (dchances * chances).sum(axis, keepdims=True)) / total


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
    """`labels` holds a class from 0 at each position. No term counts for more than `ceiling`; its gradient does."""
    xp, (chosen, kept) = namespace(x), one_hot(labels, x, axis, ignore_label)
    logs = log_softmax(x if from_logits else xp.log(_clipped(x)), axis=axis)
    return reduced(xp.minimum(-xp.where(chosen, logs, 0).sum(axis, keepdims=True), ceiling), reduction, kept)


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
    chosen, kept = one_hot(labels, x, axis, ignore_label)
    logits = x if from_logits else namespace(x).log(_clipped(x))
    dlogits = (softmax(logits, axis=axis) - chosen) * kept * (dout / divisor(reduction, kept, kept))
    return dlogits if from_logits else dlogits * _unclipped(x) / _clipped(x)


def _binary_target(target: Array, x: Array, smoothing: float, ignore_label: int | None) -> tuple[Array, Array]:
    target = flat_like(target, x.shape)
    kept = namespace(x).ones(x.shape, "bool") if ignore_label is None else namespace(x).trunc(target) != ignore_label
    return _smoothed(target, x, smoothing, 2), kept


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
    """Each cell is a yes or no of its own. `epsilon` is added to a probability before its logarithm is taken."""
    xp, (target, kept) = namespace(x), _binary_target(target, x, smoothing, ignore_label)
    if from_logits:
        return reduced(target * softplus(-x) + (1 - target) * softplus(x), reduction, kept)
    yes = _clipped(x)
    return reduced(-target * xp.log(yes + epsilon) - (1 - target) * xp.log(1 + epsilon - yes), reduction, kept)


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
    target, kept = _binary_target(target, x, smoothing, ignore_label)
    share = dout / divisor(reduction, x, kept)
    if from_logits:
        return (sigmoid(x) - target) * kept * share
    yes = _clipped(x)
    return ((1 - target) / (1 + epsilon - yes) - target / (yes + epsilon)) * (kept & _unclipped(x)) * share


def kl_divergence(x: Array, target: Array, *, axis: int = -1, reduction: str = "mean") -> Array:
    """Return sum(target * log(target / x)) along `axis`, with both held between 1e-7 and 1."""
    xp = namespace(x)
    target = xp.clip(flat_like(target, x.shape), LOW, 1)
    return reduced((target * xp.log(target / xp.clip(x, LOW, 1))).sum(axis, keepdims=True), reduction)


def kl_divergence_backward(dout: Array, x: Array, target: Array, *, axis: int = -1, reduction: str = "mean") -> Array:
    xp, share = namespace(x), dout / divisor(reduction, x.sum(axis, keepdims=True))
    return -xp.clip(flat_like(target, x.shape), LOW, 1) / xp.clip(x, LOW, 1) * ((x >= LOW) & (x <= 1)) * share


def negative_log_likelihood(x: Array, labels: Array) -> Array:
    """Return the mean of -log(max(probability of the label, 1e-20)). Each sample of x is one distribution."""
    xp, chances = namespace(x), x.reshape(len(x), -1)
    likelihoods = (chances * one_hot(labels, chances, 1)[0]).sum(1)
    return reduced(-xp.log(xp.maximum(likelihoods, _LEAST_LIKELIHOOD)), "batch")


def negative_log_likelihood_backward(dout: Array, x: Array, labels: Array) -> Array:
    chosen = one_hot(labels, x.reshape(len(x), -1), 1)[0].reshape(x.shape)
    return chosen / namespace(x).maximum(x, _LEAST_LIKELIHOOD) * (-dout / len(x))
