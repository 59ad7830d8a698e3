"""Reductions over axes, and the norms that are built from them."""

import functools
import math
from typing import Any

from nnlib.common import DType
from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import (
    apply_op,
    are_constant,
    argument_error,
    as_boolean,
    as_tensor,
    is_number,
    read_axes,
    read_axis,
    read_number,
)
from translator.keras.bare.arithmetic import divide, power, rescale, sqrt
from translator.keras.bare.axes import squeeze_axes
from translator.keras.bare.free_sizes import product_of, to_object_array
from translator.keras.bare.table import Lower, bare
from translator.keras.lowering.table import Call

_reduction = functools.partial(bare, axis="axes reduction_indices", keepdims="keep_dims")
_EUCLIDEAN = ("euclidean", "fro")


def _function_names(name: str) -> str:
    return f"math.reduce_{name} compat.v1.math.reduce_{name}"


def _reduce(call: Call, kind: str, x: Any, axis: Any, keepdims: bool) -> Tensor:
    x = as_tensor(call, x)
    axes = read_axes(x, axis)
    if not axes:
        return x
    return call.apply(ops.Reduce(axes[0] if len(axes) == 1 else tuple(axes), kind=kind, keepdims=bool(keepdims)), x)


def _make_extremum(kind: str, on_booleans: bool = False) -> Lower:
    def lower(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
        return _reduce(call, kind, as_boolean(call, x) if on_booleans else x, axis, keepdims)

    return lower


_reduction("max", _function_names("max"), "Max", "Max Amax")(_make_extremum("max"))
_reduction("min", _function_names("min"), "Min", "Min Amin")(_make_extremum("min"))
_reduction("any", _function_names("any"), "Any", "Any")(_make_extremum("max", on_booleans=True))
_reduction("all", _function_names("all"), "All", "All")(_make_extremum("min", on_booleans=True))


def _booleans_as_integers(call: Call, x: Any) -> Tensor:
    x = as_tensor(call, x)
    return call.as_integers(x) if x.dtype is DType.BOOLEAN else x


@_reduction("sum", _function_names("sum"), "Sum", "Sum")
def reduce_sum(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return _reduce(call, "sum", _booleans_as_integers(call, x), axis, keepdims)


@_reduction("prod", _function_names("prod"), "Prod", "Prod")
def prod(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    if are_constant(x) and to_object_array(x).ndim == 1 and axis in (None, 0, -1, [0]) and float not in map(type, x):
        return [product_of(x)] if keepdims else product_of(x)
    return _reduce(call, "prod", _booleans_as_integers(call, x), axis, keepdims)


@_reduction("mean", "", "", "Mean")
def mean(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return _reduce(call, "mean", call.as_floats(as_tensor(call, x)), axis, keepdims)


@_reduction("mean", _function_names("mean"), "Mean")
def mean_in_own_type(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    if as_tensor(call, x).dtype is DType.INTEGER or (are_constant(x) and type(to_object_array(x).flat[0]) is int):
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
    largest = call.apply(ops.StopGradient(), _reduce(call, "max", x, axis, keepdims=True))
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
