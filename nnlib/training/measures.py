"""Computes a batch's losses, metrics and gradients under weights and masks, and sums them up over batches."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from nnlib.common.arrays import Array, namespace
from nnlib.layers.loss_terms import TERMS, align_weights, reshape_target
from nnlib.layers.metrics import binary_hits, label_hits
from nnlib.training.choices import Loss, Metric, keywords
from nnlib.training.criteria import BoundCriterion
from nnlib.training.tallies import TALLIES, finish_mean

Measures = dict[str, float | Array]
"""By name, a mean over the samples, or the counts of a metric that is no such mean."""


def add_measures(sums: Mapping[str, float | Array], new: Mapping[str, float | Array], share: float) -> Measures:
    """Add each mean times `share`, and each count as it is."""
    return {name: sums.get(name, 0) + (value if np.ndim(value) else value * share) for name, value in new.items()}


def finish_measures(
    metrics: Sequence[BoundCriterion], sums: Mapping[str, float | Array], total_share: float = 1
) -> dict[str, float]:
    """Return the values that summed measures stand for."""
    values = {name: float(total / total_share) for name, total in sums.items() if not np.ndim(total)}
    for bound in metrics:
        if bound.name not in values:
            tally = TALLIES.get(bound.criterion.kind)
            finish = tally.finish if tally else finish_mean
            values[bound.name] = finish(np.asarray(sums[bound.name]), bound.options())
    return {name: values[name] for name in sums}


def measure_batch(
    criteria: Sequence[BoundCriterion],
    heads: Mapping[str, Array],
    targets: Mapping[str, Array],
    weights: Mapping[str, Array],
    backward: bool,
) -> tuple[Measures, dict[str, Array]]:
    """Return the total loss and each criterion's measure and, with `backward`, each head's gradient of that total.

    `weights` has the samples' weights, by the names of their targets.
    """
    measures: Measures = {}
    total = 0.0
    dheads = {name: namespace(head).zeros_like(head) for name, head in heads.items()} if backward else {}
    for bound in criteria:
        criterion = bound.criterion
        arrays = [operand.forward(heads, targets) for operand in bound.operands]
        mask = heads[bound.mask] != 0 if bound.mask else None
        weight = weights.get(bound.subject) if isinstance(criterion, Loss) or criterion.get("weighted") else None
        try:
            if isinstance(criterion, Metric):
                measures[bound.name] = _measure_metric(bound, arrays, weight, mask)
                continue
            measures[bound.name], factors = _measure_loss(bound, arrays, weight, mask)
        except ValueError as error:
            raise ValueError(f"in the {criterion.kind} of {bound.operands[0].name!r}, {error}") from error
        total += bound.weight * float(measures[bound.name])
        if backward:
            _add_gradients(dheads, bound, arrays, factors)
    return {"loss": total} | {name: value for name, value in measures.items() if name != "loss"}, dheads


def _size_along(x: Array, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _compute_unweighted(bound: BoundCriterion, arrays: Sequence[Array]) -> float:
    value = float(bound.criterion.function(*arrays, **bound.options()))
    return value / _size_along(arrays[0], bound.mean_axes())


def _compute_terms(bound: BoundCriterion, arrays: Sequence[Array]) -> tuple[Array, Array | None]:
    """Return a criterion's terms, and which of them count, if it ignores a label."""
    criterion = bound.criterion
    x, target = arrays[0], arrays[-1]
    ignored = criterion.get("ignore_label")
    if criterion.kind == "mean":
        return namespace(x).atleast_1d(x), None
    if criterion.kind == "binary_accuracy":
        return binary_hits(x, target, criterion.get("threshold")), None
    if criterion.kind in ("accuracy", "overall_accuracy", "categorical_accuracy"):
        axis = criterion.get("axis")
        is_one_hot = criterion.kind == "categorical_accuracy"
        labels = reshape_target(target, x.shape).argmax(axis, keepdims=True) if is_one_hot else target
        hits, kept = label_hits(x, labels, axis, criterion.get("top_k"), ignored)
        return hits * kept, kept if criterion.kind == "accuracy" else None
    if "reduction" not in keywords(criterion.function):
        raise ValueError("weights and masks are not implemented. Choose a loss that has the option reduction")
    terms = criterion.function(*arrays, **bound.options() | {"reduction": TERMS})
    if ignored is None:
        return terms, None
    return terms, namespace(x).trunc(target).reshape(terms.shape) != ignored


def _align(x: Array, weight: Array | None, mask: Array | None) -> tuple[Array, Array]:
    """Return the weight and the mask so that they broadcast against `x`, and 1 for a missing one.

    One value for the whole batch, such as a Dice loss, stands for each sample's and each step's.
    """
    given = {"the weight": weight, "the mask": mask}
    shapes = [each.shape for each in given.values() if each is not None]
    shape = max(shapes, key=len, default=x.shape) if x.size == 1 else x.shape
    one = namespace(x).ones((1,) * len(shape), x.dtype)
    weight, mask = (one if each is None else align_weights(what, each, shape) for what, each in given.items())
    return weight.astype(x.dtype, copy=False), mask.astype(x.dtype, copy=False)


def _sum_broadcast(x: Array, size: int) -> float:
    """Return the sum that `x` has once it is broadcast to `size` cells."""
    return float(x.sum(dtype="float64")) * (size / x.size)


def _measure_metric(
    bound: BoundCriterion, arrays: Sequence[Array], weight: Array | None, mask: Array | None
) -> float | Array:
    criterion = bound.criterion
    if criterion.kind in TALLIES:
        x = arrays[0]
        has_class_axis = "axis" in keywords(criterion.function)
        weight, mask = _align(x.take([0], criterion.get("axis")) if has_class_axis else x, weight, mask)
        return criterion.function(*arrays, weight * mask, **bound.options())
    if weight is None and mask is None:
        return _compute_unweighted(bound, arrays)
    terms, kept = _compute_terms(bound, arrays)
    weight, mask = _align(terms, weight, mask)
    factors = weight * mask if kept is None else weight * mask * kept
    weighted = terms * factors
    return np.array([float(weighted.sum(dtype="float64")), _sum_broadcast(factors, weighted.size)])


def _measure_loss(
    bound: BoundCriterion, arrays: Sequence[Array], weight: Array | None, mask: Array | None
) -> tuple[float, Array | None]:
    """Return the loss and, under weights or a mask, the factor on each term in what is differentiated."""
    if weight is None and mask is None:
        return _compute_unweighted(bound, arrays), None
    if arrays[0].ndim == 1 and bound.criterion.kind != "penalty":
        raise ValueError("weights need an output of (N, 1). Keras averages one of (N,) before it weights the terms")
    terms, kept = _compute_terms(bound, arrays)
    weight, mask = _align(terms, weight, mask)
    if kept is not None and (bound.criterion.get("reduction") == "mean" or bound.mean_over == "weights"):
        counted = kept if bound.mean_over == "all" else kept * mask
    else:
        counted = namespace(terms).ones_like(mask) if bound.mean_over == "all" else mask
    weighted = terms * weight * mask

    def find_divisor(backward: bool) -> float:
        reduction = bound.reduction(backward)
        if reduction in ("sum", "batch"):
            return _size_along(arrays[0], bound.mean_axes(backward)) * (len(weighted) if reduction == "batch" else 1)
        if reduction == "full":
            return weighted.size
        if bound.mean_over == "weights":  # Keras sums them as they are given, before they are broadcast
            averaged = _size_along(arrays[0], bound.criterion.get("mean_axes") or ())
            return float((weight * counted).sum(dtype="float64")) * averaged
        share = float((weight != 0).mean()) if bound.mean_over == "nonzero" else 1
        return _sum_broadcast(counted, weighted.size) * share

    value = float(weighted.sum(dtype="float64")) / (find_divisor(backward=False) or math.inf)
    factors = weight * mask / (find_divisor(backward=True) or math.inf)
    return value, factors.sum() if terms.size == 1 else factors


def _add_gradients(
    dheads: dict[str, Array], bound: BoundCriterion, arrays: Sequence[Array], factors: Array | None
) -> None:
    loss = bound.criterion
    assert isinstance(loss, Loss)
    accepted = keywords(loss.backward)
    options = {name: option for name, option in bound.options(backward=True).items() if name in accepted}
    if factors is None:
        dout = bound.weight / _size_along(arrays[0], bound.mean_axes(backward=True))
        result = loss.backward(dout, *arrays, **options)
    else:
        result = loss.backward(bound.weight * factors, *arrays, **options | {"reduction": "sum"})
    gradients = result if isinstance(result, tuple) else [result]
    for operand, array, gradient in zip(bound.operands, arrays, gradients, strict=False):
        if operand.head:
            dheads[operand.name] += operand.backward(gradient, array)
