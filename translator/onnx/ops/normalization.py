"""Normalisations, and the softmax with its relatives."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nnlib.graph import ops
from nnlib.layers.normalization import stored_statistics
from translator.onnx.ops.arithmetic import align, find_largest
from translator.onnx.table import NoOnnxFormError, spells
from translator.onnx.wires import FLOAT, Wire

_MOST_NATIVE_LRN_ALPHA = 1e-3
"""As a share of k. ONNX Runtime's LRN keeps a running sum, so large channels leave their rounding in later ones."""


def _standardize(x: Wire, axes: Sequence[int], epsilon: float) -> Wire:
    centered = x - x.reduce("Mean", axes)
    return centered / ((centered * centered).reduce("Mean", axes) + epsilon).op("Sqrt")


def _scale_and_shift(y: Wire, gamma: Wire | None, beta: Wire | None, x: Wire, axis: int) -> Wire:
    y = y * align(gamma, x, axis) if gamma else y
    return y + align(beta, x, axis) if beta else y


@spells(ops.BatchNorm)
def _spell_batch_norm(
    op: ops.BatchNorm,
    x: Wire,
    mean: Wire,
    variance: Wire,
    gamma: Wire | None,
    beta: Wire | None,
    count: Wire | None,
) -> Wire:
    def as_vector(value: Wire) -> Wire:
        return value if value.rank == 1 else value.reshape([-1]).with_shape((None,))

    axis = op.axis % x.rank
    gamma, beta = (value and as_vector(value) for value in (gamma, beta))
    if op.training:
        y = _standardize(x, [other for other in range(x.rank) if other != axis], op.epsilon)
        return _scale_and_shift(y, gamma, beta, x, axis)
    if count:
        if mean.array is None or variance.array is None or count.array is None:
            raise NoOnnxFormError("with sums of statistics that are computed")
        pairs = zip(stored_statistics(mean.array, variance.array, count.array), (mean, variance), strict=True)
        mean, variance = (x.owner.constant(array, FLOAT, stored.name) for array, stored in pairs)
    mean, variance = as_vector(mean), as_vector(variance)
    channels = x.shape[axis]
    if axis == 1 and channels:
        vectors = gamma or np.ones(channels), beta or np.zeros(channels), mean, variance
        return x.op("BatchNormalization", *vectors, epsilon=float(op.epsilon))
    y = (x - align(mean, x, axis)) / (align(variance, x, axis) + op.epsilon).op("Sqrt")
    return _scale_and_shift(y, gamma, beta, x, axis)


@spells(ops.Standardize)
def _spell_standardize(op: ops.Standardize, x: Wire) -> Wire:
    return _standardize(x, normalize_axis_tuple(op.axis, x.rank), op.epsilon)


@spells(ops.LayerNorm)
def _spell_layer_norm(op: ops.LayerNorm, x: Wire, gamma: Wire | None, beta: Wire | None) -> Wire:
    axes = sorted(normalize_axis_tuple(op.axis, x.rank))
    sizes = x.shape[axes[0] :]
    if axes[-1] == x.rank - 1 and all(sizes):
        scale = gamma or np.ones(list(filter(None, sizes)))
        return x.op("LayerNormalization", scale, *filter(None, [beta]), axis=axes[0], epsilon=float(op.epsilon))
    return _scale_and_shift(_standardize(x, axes, op.epsilon), gamma, beta, x, axes[0])


@spells(ops.L2Normalize)
def _spell_l2_normalize(op: ops.L2Normalize, x: Wire) -> Wire:
    return x / (x * x).reduce("Sum", normalize_axis_tuple(op.axis, x.rank)).op("Max", op.epsilon).op("Sqrt")


@spells(ops.Lrn)
def _spell_lrn(op: ops.Lrn, x: Wire) -> Wire:
    if x.rank == 4 and not op.within_channel and op.beta > 0 and 0 < op.alpha <= _MOST_NATIVE_LRN_ALPHA * op.k:
        return x.op("LRN", size=op.size, alpha=float(op.alpha), beta=float(op.beta), bias=float(op.k))
    squares = x * x if op.within_channel else (x * x).unsqueeze(1)
    window = [op.size] * (x.rank - 2) if op.within_channel else [op.size] + [1] * (x.rank - 2)
    means = squares.op("AveragePool", kernel_shape=window, pads=[n // 2 for n in window] * 2, count_include_pad=1)
    return x * ((means if op.within_channel else means.squeeze(1)) * op.alpha + op.k).op("Pow", -op.beta)


@spells(ops.Softmax, ops.LogSoftmax)
def _spell_softmax(op: ops.Softmax | ops.LogSoftmax, x: Wire) -> Wire:
    axes = normalize_axis_tuple(op.axis, x.rank)
    if len(axes) == 1:
        return x.op(type(op).__name__, axis=axes[0])
    shifted = x - x.reduce("Max", axes)
    exponentials = shifted.op("Exp")
    total = exponentials.reduce("Sum", axes)
    return shifted - total.op("Log") if isinstance(op, ops.LogSoftmax) else exponentials / total


@spells(ops.Sparsemax)
def _spell_sparsemax(op: ops.Sparsemax, x: Wire) -> Wire:
    descending, _ = find_largest(x, x.size(-1), -1)
    cutoffs = (descending.op("CumSum", x.integers(-1)) - 1) / (x.size(-1).arange() + 1).cast(FLOAT)
    return (x - cutoffs.reduce("Max", [-1])).op("Relu")
