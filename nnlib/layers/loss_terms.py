"""What the losses share: reading targets, and turning terms into one number."""

import math

from nnlib.common.arrays import Array, align_axes, namespace, to_indices
from nnlib.common.dtypes import FLOAT32
from nnlib.common.errors import check_choice

_EXACT_IN_FLOAT32 = 2**24
REDUCTIONS = ("mean", "full", "batch", "sum")
"""A sum of terms is divided by the count of those not ignored, by the count of all, by the batch size, or by 1."""
TERMS = "terms"
"""As a forward function's reduction: none, so that the caller can weigh the terms. An ignored one is 0."""


def reduction_divisor(reduction: str, x: Array, kept: Array | None = None) -> float:
    """Return what a loss's sum is divided by. `x` has a cell for each term, and `kept` says which are not ignored."""
    check_choice("reduction", reduction, REDUCTIONS)
    if reduction == "mean" and kept is not None:
        return max(int(kept.sum()), 1)
    return {"batch": len(x), "sum": 1}.get(reduction, x.size)


def reduce_terms(terms: Array, reduction: str, kept: Array | None = None) -> Array:
    """Sum the terms that are `kept`, in float64, and divide as `reduction` says."""
    counted = terms if kept is None else terms * kept
    if reduction == TERMS:
        return counted
    total = counted.sum(dtype="float64")
    return namespace(terms).asarray(total / reduction_divisor(reduction, terms, kept), terms.dtype)


def _drop_unit_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape[:1], *(size for size in shape[1:] if size != 1))


def _reshape_unit_axes(target: Array, shape: tuple[int, ...]) -> Array:
    """Return `target` in `shape`, from which it may differ by axes of size 1. Nothing is ever broadcast."""
    if _drop_unit_axes(target.shape) != _drop_unit_axes(shape):
        raise ValueError(f"the target has shape {target.shape}, but must have {shape}")
    return target.reshape(shape)


def reshape_target(target: Array, shape: tuple[int, ...]) -> Array:
    """Return `target` in `shape`. They may differ by axes of size 1, or one of them may have its samples flattened."""
    is_flat = min(len(_drop_unit_axes(target.shape)), len(_drop_unit_axes(shape))) <= 2
    same_size = target.shape[:1] == shape[:1] and target.size == math.prod(shape)
    return target.reshape(shape) if is_flat and same_size else _reshape_unit_axes(target, shape)


def align_weights(what: str, weights: Array, shape: tuple[int, ...]) -> Array:
    """View weights so that they broadcast against `shape`, whose leading axes they have, but for those of size 1."""
    for count in range(1, len(shape) + 1):
        if _drop_unit_axes(shape[:count]) == _drop_unit_axes(weights.shape):
            return weights.reshape(shape[:count] + (1,) * (len(shape) - count))
    raise ValueError(f"{what} has shape {weights.shape}, which is not the start of that of the terms, {shape}")


def class_indices(labels: Array, classes: int, ignore_label: int | None = None) -> tuple[Array, Array]:
    """Return the labels as integers, with 0 for those ignored, and which are not ignored."""
    if ignore_label is None:
        return to_indices("a label", labels, classes), namespace(labels).ones(labels.shape, "bool")
    kept = labels != ignore_label
    return to_indices("a label", labels * kept, classes), kept


def label_indices(labels: Array, x: Array, axis: int, ignore_label: int | None = None) -> tuple[Array, Array]:
    """Return each position's class along `axis` of `x`, and which labels are not ignored. Both keep `axis`."""
    axis %= x.ndim
    positions = reshape_target(labels, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    return class_indices(positions, x.shape[axis], ignore_label)


def number_classes(x: Array, axis: int) -> Array:
    """Return 0, 1, 2 and so on along `axis`. They are float32 like `x`, or else float64, so that none is rounded."""
    dtype = FLOAT32 if x.dtype == FLOAT32 and x.shape[axis] <= _EXACT_IN_FLOAT32 else "float64"
    return align_axes(namespace(x).arange(x.shape[axis], dtype=dtype), x, axis)


def mark_labels(labels: Array, x: Array) -> Array:
    """Return which cell of each sample of `x` its label names, counting through the flattened sample."""
    scores = x.reshape(len(x), -1)
    return (number_classes(scores, 1) == label_indices(labels, scores, 1)[0]).reshape(x.shape)
