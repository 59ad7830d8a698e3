"""Reductions over axes, and the norms that are built from them."""

import functools
import math
from typing import Any

import numpy as np

from nnlib.common import DType
from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import (
    apply_op,
    argument_error,
    as_tensor,
    holds_integers,
    is_number,
    rank_of,
    read_axes,
    read_axis,
    read_number,
)
from translator.keras.bare.arithmetic import FLOAT32_MAX, add, divide, maximum, minimum, multiply, power, rescale, sqrt
from translator.keras.bare.axes import expand_dims, squeeze_axes
from translator.keras.bare.casting import convert_to_tensor, to_booleans
from translator.keras.bare.folding import Lower, are_constant, is_small
from translator.keras.bare.free_sizes import to_lists, to_object_array
from translator.keras.bare.table import bare
from translator.keras.lowering.table import Call

_reduction = functools.partial(bare, axis="axes reduction_indices", keepdims="keep_dims")
_EUCLIDEAN = ("euclidean", "fro")
_COMBINATIONS: dict[str, Lower] = {"sum": add, "prod": multiply, "max": maximum, "min": minimum}


def _function_names(name: str) -> str:
    return f"math.reduce_{name} compat.v1.math.reduce_{name}"


def _reduce(call: Call, kind: str, x: Any, axis: Any, keepdims: bool, identity: Any = None) -> Any:
    """Build a reduction. One of constants starts from `identity`, if it has one, so that they may be none."""
    axes = read_axes(x, axis)
    if not axes:
        return x
    if kind in _COMBINATIONS and are_constant(x) and is_small(to_object_array(x).shape):
        y = _reduce_constants(call, _COMBINATIONS[kind], to_object_array(x), axes, identity)
        return expand_dims(call, y, axes) if keepdims else y
    return apply_op(call, ops.Reduce(axes[0] if len(axes) == 1 else tuple(axes), kind=kind, keepdims=bool(keepdims)), x)


def _reduce_constants(call: Call, combine: Lower, array: Any, axes: list[int], identity: Any) -> Any:
    array = np.moveaxis(array, axes, range(len(axes)))
    terms = to_lists(array.reshape(math.prod(array.shape[: len(axes)]), *array.shape[len(axes) :]))
    return functools.reduce(functools.partial(combine, call), terms if identity is None else [identity, *terms])


def _make_extremum(kind: str) -> Lower:
    return lambda call, x, axis=None, keepdims=False: _reduce(call, kind, x, axis, keepdims)


def _make_logical(kind: str, identity: bool) -> Lower:
    return lambda call, x, axis=None, keepdims=False: _reduce(
        call, kind, to_booleans(call, x), axis, keepdims, identity
    )


_reduction("max", _function_names("max"), "Max", "Max Amax")(_make_extremum("max"))
_reduction("min", _function_names("min"), "Min", "Min Amin")(_make_extremum("min"))
_reduction("any", _function_names("any"), "Any", "Any")(_make_logical("max", identity=False))
_reduction("all", _function_names("all"), "All", "All")(_make_logical("min", identity=True))


def _booleans_as_integers(call: Call, x: Any) -> Any:
    return call.as_integers(x) if isinstance(x, Tensor) and x.dtype is DType.BOOLEAN else x


@_reduction("sum", _function_names("sum"), "Sum", "Sum")
def reduce_sum(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return _reduce(call, "sum", _booleans_as_integers(call, x), axis, keepdims, identity=0)


@_reduction("prod", _function_names("prod"), "Prod", "Prod")
def prod(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return _reduce(call, "prod", _booleans_as_integers(call, x), axis, keepdims, identity=1)


@bare("cumsum", "math.cumsum", "Cumsum")
def cumsum(call: Call, x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False) -> Tensor:
    x = _booleans_as_integers(call, as_tensor(call, x))
    return call.apply(ops.Cumsum(read_axis(rank_of(x), axis), bool(exclusive), bool(reverse)), x)


@bare("cumsum", "", "", "Cumsum")
def keras_cumsum(call: Call, x: Any, axis: Any = None, dtype: Any = None) -> Tensor:
    """Lower keras.ops.cumsum, to which no axis means the flattened batch. That is refused."""
    return cumsum(call, x if dtype is None else convert_to_tensor(call, x, dtype), axis)


@bare("l2_loss", "nn.l2_loss", "L2Loss")
def l2_loss(call: Call, x: Any) -> Any:
    return multiply(call, reduce_sum(call, power(call, x, 2)), 0.5)


@_reduction("mean", "", "", "Mean")
def mean(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return _reduce(call, "mean", call.as_floats(as_tensor(call, x)), axis, keepdims)


@_reduction("mean", _function_names("mean"), "Mean")
def mean_in_own_type(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    if holds_integers(x):
        raise argument_error("the type", "an integer", "a float: TensorFlow truncates the mean of integers")
    return mean(call, x, axis, keepdims)


@_reduction("moments", "nn.moments compat.v1.nn.moments", "", "Moments")
def moments(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    means = mean(call, x, axis, keepdims=True)
    variances = mean(call, call.apply(ops.Power(2.0), apply_op(call, ops.Subtract(), x, means)), axis, keepdims)
    return means if keepdims else squeeze_axes(call, means, read_axes(means, axis)), variances


@_reduction("variance", "math.reduce_variance", "", "Var")
def variance(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return moments(call, x, axis, keepdims)[1]


@_reduction("std", "math.reduce_std", "", "Std")
def std(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return sqrt(call, variance(call, x, axis, keepdims))


@_reduction("logsumexp", _function_names("logsumexp"), "", "Logsumexp")
def logsumexp(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = as_tensor(call, x)
    largest = call.apply(ops.StopGradient(), _reduce(call, "max", x, axis, keepdims=True))
    # An infinite maximum, as of a row that is all masked, would give NaN when it is subtracted from itself.
    largest = call.apply(ops.Clip(-FLOAT32_MAX, FLOAT32_MAX), largest)
    terms = call.apply(ops.Exp(), apply_op(call, ops.Subtract(), x, largest))
    y = call.apply(ops.Add(), call.apply(ops.Log(), reduce_sum(call, terms, axis, keepdims=True)), largest)
    return y if keepdims else squeeze_axes(call, y, read_axes(y, axis))


def _make_arg_extremum(sign: int, default_axis: int | None, default_type: str) -> Lower:
    def lower(
        call: Call, x: Any, axis: Any = default_axis, keepdims: bool = False, output_type: Any = default_type
    ) -> Tensor:
        if output_type not in ("int32", "int64"):
            raise argument_error("output_type", output_type, "int32 or int64")
        x = as_tensor(call, x) if sign > 0 else rescale(call, x, sign)
        axis = read_axis(x.rank, axis)
        y = call.apply(ops.TopK(axis=axis, integers=True), x)
        call.integer_type = output_type
        return y if keepdims else squeeze_axes(call, y, [axis])

    return lower


# No axis means the first one to TensorFlow. To Keras it means a position in the flattened batch, which is refused.
bare("argmax", "math.argmax compat.v1.math.argmax", "ArgMax", axis="dimension")(_make_arg_extremum(1, 0, "int64"))
bare("argmin", "math.argmin compat.v1.math.argmin", "ArgMin", axis="dimension")(_make_arg_extremum(-1, 0, "int64"))
bare("argmax", "", "", "Argmax")(_make_arg_extremum(1, None, "int32"))
bare("argmin", "", "", "Argmin")(_make_arg_extremum(-1, None, "int32"))


@_reduction("norm", "norm compat.v1.norm math.reduce_euclidean_norm", "EuclideanNorm", "Norm", order="ord")
def norm(call: Call, x: Any, axis: Any = None, keepdims: bool = False, order: Any = "euclidean") -> Any:
    x = call.as_floats(as_tensor(call, x))
    if order not in _EUCLIDEAN and len(read_axes(x, axis)) > 1:
        raise argument_error("ord", order, "the Euclidean one over several axes")
    if order in (*_EUCLIDEAN, 2):
        return sqrt(call, reduce_sum(call, power(call, x, 2), axis, keepdims))
    magnitudes = call.apply(ops.Absolute(), x)
    if order in (1, math.inf):
        return _reduce(call, "sum" if order == 1 else "max", magnitudes, axis, keepdims)
    if not is_number(order) or order <= 0:
        raise argument_error("ord", order, "positive")
    return power(call, reduce_sum(call, power(call, magnitudes, order), axis, keepdims), 1 / order)


@bare("normalize", "math.l2_normalize compat.v1.linalg.l2_normalize", axis="dim")
def l2_normalize(call: Call, x: Any, axis: Any = None, epsilon: Any = 1e-12) -> Any:
    x = as_tensor(call, x)
    epsilon = read_number("epsilon", epsilon)
    axes = read_axes(x, axis)
    if len(axes) == 1:
        return call.apply(ops.L2Normalize(axes[0], epsilon), x)
    squares = apply_op(call, ops.Maximum(), reduce_sum(call, power(call, x, 2), axes, keepdims=True), epsilon)
    return call.apply(ops.Multiply(), x, power(call, squares, -0.5))


@bare("normalize", "", "", "Normalize")
def normalize(call: Call, x: Any, axis: Any = None, order: Any = 2, epsilon: Any = 1e-7) -> Any:
    """Lower Keras's `normalize`, which bounds the norm by epsilon, where TensorFlow bounds its square."""
    if order == 2:
        return l2_normalize(call, x, axis, float(f"{read_number('epsilon', epsilon) ** 2:.15g}"))
    return divide(call, x, apply_op(call, ops.Maximum(), norm(call, x, axis, keepdims=True, order=order), epsilon))
