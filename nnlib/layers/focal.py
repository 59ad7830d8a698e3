"""Cross-entropies that count a term less the better it is predicted already, by the factor (1 - p) ** gamma."""

from collections.abc import Sequence

from nnlib.common.arrays import Array, align_axes, namespace
from nnlib.layers import crossentropy
from nnlib.layers.activations import sigmoid
from nnlib.layers.crossentropy import clip_probabilities, is_unclipped, smooth_labels
from nnlib.layers.distributions import softmax, softmax_backward
from nnlib.layers.loss_terms import TERMS, reduce_terms, reduction_divisor


def _focus_slope(miss: Array, gamma: float) -> Array:
    """Return the derivative of miss ** gamma, which is taken as 0 where nothing is missed."""
    return gamma * namespace(miss).where(miss > 0, miss, 1) ** (gamma - 1) * (miss > 0)


def _binary_parts(x: Array, target: Array, alpha: float | None, from_logits: bool) -> tuple[Array, Array, Array | int]:
    """Return the probabilities, by how much they miss the target, and the factor that balances the classes."""
    probabilities = sigmoid(x) if from_logits else x
    miss = target * (1 - probabilities) + (1 - target) * probabilities
    return probabilities, miss, 1 if alpha is None else target * alpha + (1 - target) * (1 - alpha)


def binary_focal_crossentropy(
    x: Array,
    target: Array,
    *,
    gamma: float = 2.0,
    alpha: float | None = None,
    from_logits: bool = False,
    smoothing: float = 0.0,
    epsilon: float = 0.0,
    reduction: str = "mean",
) -> Array:
    """With `alpha`, the class 1 counts by that factor, and the class 0 by 1 - alpha."""
    target = smooth_labels(target, x, smoothing, 2)
    _, miss, balance = _binary_parts(x, target, alpha, from_logits)
    terms = crossentropy.binary_crossentropy(x, target, from_logits=from_logits, epsilon=epsilon, reduction=TERMS)
    return reduce_terms(balance * miss**gamma * terms, reduction)


def binary_focal_crossentropy_backward(
    dout: Array,
    x: Array,
    target: Array,
    *,
    gamma: float = 2.0,
    alpha: float | None = None,
    from_logits: bool = False,
    smoothing: float = 0.0,
    epsilon: float = 0.0,
    reduction: str = "mean",
) -> Array:
    target = smooth_labels(target, x, smoothing, 2)
    probabilities, miss, balance = _binary_parts(x, target, alpha, from_logits)
    terms = crossentropy.binary_crossentropy(x, target, from_logits=from_logits, epsilon=epsilon, reduction=TERMS)
    dterms = crossentropy.binary_crossentropy_backward(
        miss**gamma, x, target, from_logits=from_logits, epsilon=epsilon, reduction="sum"
    )
    dmiss = (1 - 2 * target) * (probabilities * (1 - probabilities) if from_logits else 1)
    return balance * (dterms + terms * _focus_slope(miss, gamma) * dmiss) * (dout / reduction_divisor(reduction, x))


def _weigh_classes(x: Array, target: Array, class_weights: Sequence[float], axis: int, smoothing: float) -> Array:
    classes = x.shape[axis]
    if len(class_weights) not in (1, classes):
        raise ValueError(f"there are {len(class_weights)} class weights for {classes} classes")
    weights = align_axes(namespace(x).asarray(class_weights, x.dtype), x, axis)
    return smooth_labels(target, x, smoothing, classes) * weights


def categorical_focal_crossentropy(
    x: Array,
    target: Array,
    *,
    gamma: float = 2.0,
    class_weights: Sequence[float] = (0.25,),
    axis: int = -1,
    from_logits: bool = False,
    smoothing: float = 0.0,
    reduction: str = "mean",
) -> Array:
    """`class_weights` is Keras's alpha: one factor for all classes, or one for each."""
    probabilities = softmax(x, axis=axis) if from_logits else x / x.sum(axis, keepdims=True)
    clipped = clip_probabilities(probabilities)
    weighted = _weigh_classes(x, target, class_weights, axis, smoothing)
    terms = -weighted * (1 - clipped) ** gamma * namespace(x).log(clipped)
    return reduce_terms(terms.sum(axis, keepdims=True), reduction)


def categorical_focal_crossentropy_backward(
    dout: Array,
    x: Array,
    target: Array,
    *,
    gamma: float = 2.0,
    class_weights: Sequence[float] = (0.25,),
    axis: int = -1,
    from_logits: bool = False,
    smoothing: float = 0.0,
    reduction: str = "mean",
) -> Array:
    total = x.sum(axis, keepdims=True)
    probabilities = softmax(x, axis=axis) if from_logits else x / total
    clipped = clip_probabilities(probabilities)
    slope = _focus_slope(1 - clipped, gamma) * namespace(x).log(clipped) - (1 - clipped) ** gamma / clipped
    weighted = _weigh_classes(x, target, class_weights, axis, smoothing)
    dprobabilities = weighted * slope * is_unclipped(probabilities) * (dout / reduction_divisor(reduction, total))
    if from_logits:
        return softmax_backward(dprobabilities, probabilities, axis=axis)
    return (dprobabilities - (dprobabilities * probabilities).sum(axis, keepdims=True)) / total
