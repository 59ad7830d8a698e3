"""Losses and accuracy: one number for a whole batch."""

import math

from nnlib.graph import ops
from nnlib.layers.crossentropy import HIGH, LOW, MIN_LIKELIHOOD
from translator.onnx.ops.elementwise import truncate
from translator.onnx.ops.shaping import as_indices
from translator.onnx.table import spells
from translator.onnx.wires import DOUBLE, FLOAT, Wire


def _reshape_like(target: Wire, x: Wire) -> Wire:
    return target.op("Reshape", x.op("Shape"))


def _total(terms: Wire) -> Wire:
    return terms.cast(DOUBLE).op("ReduceSum", keepdims=0)


def _reduce_terms(terms: Wire, reduction: str, is_kept: Wire | None = None) -> Wire:
    total = _total(terms * is_kept.cast(FLOAT) if is_kept else terms)
    if reduction == "sum":
        return total.cast(FLOAT)
    if reduction == "mean" and is_kept:
        return (total / _total(is_kept).op("Max", 1)).cast(FLOAT)
    divisor = terms.size(0) if reduction == "batch" else terms.op("Shape").reduce("Prod", [0])
    return (total / divisor.reshape([]).cast(DOUBLE)).cast(FLOAT)


def _read_labels(op: ops.PositionLabelled, x: Wire, labels: Wire) -> tuple[Wire, Wire | None]:
    """Return each position's class, and which labels are not ignored. Both keep the classes' axis."""
    labels = labels.reshape([1 if axis == op.axis % x.rank else x.size(axis) for axis in range(x.rank)])
    if op.ignore_label is None:
        return as_indices(labels, "a label"), None
    is_kept = ~labels.equals(op.ignore_label)
    return as_indices(is_kept.where(labels, 0), "a label"), is_kept


@spells(ops.SparseCategoricalCrossentropy, ops.WeightedCrossentropy)
def _spell_crossentropy(op: ops.SparseCategoricalCrossentropy, x: Wire, labels: Wire) -> Wire:
    indices, is_kept = _read_labels(op, x, labels)
    logits = x if op.from_logits else x.clip(LOW, HIGH).op("Log")
    terms = -logits.op("LogSoftmax", axis=op.axis).op("GatherElements", indices, axis=op.axis)
    if math.isfinite(op.ceiling):
        terms = terms.op("Min", op.ceiling)
    if isinstance(op, ops.WeightedCrossentropy):
        terms = terms * x.like(op.class_weights).take(indices)
    return _reduce_terms(terms, op.reduction, is_kept)


@spells(ops.Accuracy)
def _spell_accuracy(op: ops.Accuracy, x: Wire, labels: Wire) -> Wire:
    indices, is_kept = _read_labels(op, x, labels)
    score = x.op("GatherElements", indices, axis=op.axis)
    classes = x.size(op.axis).arange().unsqueeze(*range(1, x.rank - op.axis % x.rank))
    is_ahead = (x > score) | (x.equals(score) & (classes < indices))
    is_right = (is_ahead.cast(FLOAT).reduce("Sum", [op.axis]) < op.top_k) & score.equals(score)  # NaN is never right
    return _reduce_terms(is_right.cast(FLOAT), "mean", is_kept)


@spells(ops.BinaryCrossentropy)
def _spell_binary_crossentropy(op: ops.BinaryCrossentropy, x: Wire, target: Wire) -> Wire:
    target = _reshape_like(target, x)
    is_kept = None if op.ignore_label is None else ~truncate(target).equals(op.ignore_label)
    if op.from_logits:
        terms = target * (-x).op("Softplus") + (1 - target) * x.op("Softplus")
    else:
        probabilities = x.clip(LOW, HIGH)
        terms = -target * probabilities.op("Log") - (1 - target) * (1 - probabilities).op("Log")
    return _reduce_terms(terms, op.reduction, is_kept)


def _label_samples(x: Wire, labels: Wire) -> tuple[Wire, Wire]:
    """Return the samples as rows, and their labels as a column."""
    return x.op("Flatten"), as_indices(labels.reshape([x.size(0), 1]), "a label")


@spells(ops.NegativeLogLikelihood)
def _spell_negative_log_likelihood(op: ops.NegativeLogLikelihood, x: Wire, labels: Wire) -> Wire:
    rows, indices = _label_samples(x, labels)
    return _reduce_terms(-rows.op("GatherElements", indices, axis=1).op("Max", MIN_LIKELIHOOD).op("Log"), "batch")


@spells(ops.ClassHinge)
def _spell_class_hinge(op: ops.ClassHinge, x: Wire, labels: Wire) -> Wire:
    rows, indices = _label_samples(x, labels)
    signed = rows.op("ScatterElements", indices, -rows.op("GatherElements", indices, axis=1), axis=1)
    terms = (signed + 1).op("Max", 0)
    return _reduce_terms(terms * terms if op.squared else terms, "batch")


@spells(ops.EuclideanLoss)
def _spell_euclidean_loss(op: ops.EuclideanLoss, x: Wire, target: Wire) -> Wire:
    error = x - _reshape_like(target, x)
    return _reduce_terms(error * error / 2, "batch")


@spells(ops.ContrastiveLoss)
def _spell_contrastive_loss(op: ops.ContrastiveLoss, a: Wire, b: Wire, similar: Wire) -> Wire:
    difference = (a - _reshape_like(b, a)).op("Flatten")
    squares = (difference * difference).reduce("Sum", [1])
    shortfall = (op.margin - (squares if op.legacy else squares.op("Sqrt"))).op("Max", 0)
    similar = similar.reshape([a.size(0), 1])
    terms = similar.equals(1).where(squares, shortfall if op.legacy else shortfall * shortfall)
    return _reduce_terms(terms.provided(similar.equals(0) | similar.equals(1), "a label is not 0 or 1") / 2, "batch")
