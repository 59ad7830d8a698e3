"""Ops that sum up whole lines."""

import functools
import math
from typing import Any

from nnlib.common import DType
from nnlib.graph import Tensor, ops
from translator.keras.bare.arguments import (
    applied,
    are_constant,
    as_truth,
    axes_in,
    axis_in,
    is_number,
    number,
    refusal,
    tensor,
)
from translator.keras.bare.arithmetic import divide, power, rescaled, sqrt
from translator.keras.bare.axes import squeezed
from translator.keras.bare.sizes import cells, product
from translator.keras.bare.table import Lower, bare
from translator.keras.lowering.table import Call

_reduction = functools.partial(bare, axis="axes reduction_indices", keepdims="keep_dims")
_EUCLIDEAN = ("euclidean", "fro")


def _functions(name: str) -> str:
    return f"math.reduce_{name} compat.v1.math.reduce_{name}"


def _reduced(call: Call, kind: str, x: Any, axis: Any, keepdims: bool) -> Tensor:
    x = tensor(call, x)
    if not (axes := axes_in(x, axis)):
        return x
    return call.apply(ops.Reduce(axes[0] if len(axes) == 1 else tuple(axes), kind=kind, keepdims=bool(keepdims)), x)


def _extreme(kind: str, of_truth: bool = False) -> Lower:
    def lower(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
        return _reduced(call, kind, as_truth(call, x) if of_truth else x, axis, keepdims)

    return lower


_reduction("max", _functions("max"), "Max", "Max Amax")(_extreme("max"))
_reduction("min", _functions("min"), "Min", "Min Amin")(_extreme("min"))
_reduction("any", _functions("any"), "Any", "Any")(_extreme("max", of_truth=True))
_reduction("all", _functions("all"), "All", "All")(_extreme("min", of_truth=True))


def _counting_truth(call: Call, x: Any) -> Tensor:
    x = tensor(call, x)
    return call.as_integers(x) if x.dtype is DType.BOOLEAN else x


@_reduction("sum", _functions("sum"), "Sum", "Sum")
def total(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return _reduced(call, "sum", _counting_truth(call, x), axis, keepdims)


@_reduction("prod", _functions("prod"), "Prod", "Prod")
def prod(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    if are_constant(x) and cells(x).ndim == 1 and axis in (None, 0, -1, [0]) and float not in map(type, x):
        return [product(x)] if keepdims else product(x)
    return _reduced(call, "prod", x, axis, keepdims)


@_reduction("mean", "", "", "Mean")
def mean(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return _reduced(call, "mean", call.as_floats(tensor(call, x)), axis, keepdims)


@_reduction("mean", _functions("mean"), "Mean")
def mean_in_own_type(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    if tensor(call, x).dtype is DType.INTEGER or (are_constant(x) and type(cells(x).flat[0]) is int):
        raise refusal("the type", "an integer", "a float: TensorFlow truncates the mean of integers")
    return mean(call, x, axis, keepdims)


@_reduction("moments", "nn.moments compat.v1.nn.moments", "", "Moments")
def moments(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    center = mean(call, x, axis, keepdims=True)
    spread = mean(call, call.apply(ops.Power(2.0), applied(call, ops.Subtract(), x, center)), axis, keepdims)
    return center if keepdims else squeezed(call, center, axes_in(center, axis)), spread


@_reduction("variance", "math.reduce_variance", "", "Var")
def variance(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return moments(call, x, axis, keepdims)[1]


@_reduction("std", "math.reduce_std", "", "Std")
def deviation(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return sqrt(call, variance(call, x, axis, keepdims))


@_reduction("logsumexp", _functions("logsumexp"), "", "Logsumexp")
def logsumexp(call: Call, x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    largest = call.apply(ops.StopGradient(), _reduced(call, "max", x, axis, keepdims=True))
    terms = call.apply(ops.Exp(), applied(call, ops.Subtract(), x, largest))
    y = call.apply(ops.Add(), call.apply(ops.Log(), total(call, terms, axis, keepdims=True)), largest)
    return y if keepdims else squeezed(call, y, axes_in(y, axis))


def _position_of(sign: int, usual_axis: int | None) -> Lower:
    def lower(call: Call, x: Any, axis: Any = usual_axis, keepdims: bool = False, output_type: Any = "int64") -> Tensor:
        if output_type not in ("int32", "int64"):
            raise refusal("output_type", output_type, "int32 or int64")
        x = tensor(call, x) if sign > 0 else rescaled(call, x, sign)
        axis = axis_in(x.rank, axis)
        y = call.apply(ops.TopK(axis=axis, integers=True), x)
        call.integer_type = output_type
        return y if keepdims else squeezed(call, y, [axis])

    return lower


# No axis means the first one to TensorFlow. To Keras it means a position in the flattened batch, which is refused.
bare("argmax", "math.argmax compat.v1.math.argmax", "ArgMax", axis="dimension")(_position_of(1, 0))
bare("argmin", "math.argmin compat.v1.math.argmin", "ArgMin", axis="dimension")(_position_of(-1, 0))
bare("argmax", "", "", "Argmax")(_position_of(1, None))
bare("argmin", "", "", "Argmin")(_position_of(-1, None))


@_reduction("norm", "norm compat.v1.norm math.reduce_euclidean_norm", "EuclideanNorm", "Norm", order="ord")
def norm(call: Call, x: Any, axis: Any = None, keepdims: bool = False, order: Any = "euclidean") -> Any:
    x = call.as_floats(tensor(call, x))
    if order not in _EUCLIDEAN and len(axes_in(x, axis)) > 1:
        raise refusal("ord", order, "the Euclidean one over several axes")
    if order in (*_EUCLIDEAN, 2):
        return sqrt(call, total(call, power(call, x, 2), axis, keepdims))
    magnitudes = call.apply(ops.Absolute(), x)
    if order in (1, math.inf):
        return _reduced(call, "sum" if order == 1 else "max", magnitudes, axis, keepdims)
    if not is_number(order) or order <= 0:
        raise refusal("ord", order, "positive")
    return power(call, total(call, power(call, magnitudes, order), axis, keepdims), 1 / order)


@bare("normalize", "math.l2_normalize compat.v1.linalg.l2_normalize", axis="dim")
def l2_normalize(call: Call, x: Any, axis: Any = None, epsilon: Any = 1e-12) -> Any:
    x, epsilon = tensor(call, x), number("epsilon", epsilon)
    if len(axes := axes_in(x, axis)) == 1:
        return call.apply(ops.L2Normalize(axes[0], epsilon), x)
    squares = applied(call, ops.Maximum(), total(call, power(call, x, 2), axes, keepdims=True), epsilon)
    return call.apply(ops.Multiply(), x, power(call, squares, -0.5))


@bare("normalize", "", "", "Normalize")
def normalize(call: Call, x: Any, axis: Any = None, order: Any = 2, epsilon: Any = 1e-7) -> Any:
    """Keras bounds the norm by epsilon, where TensorFlow bounds its square."""
    if order == 2:
        return l2_normalize(call, x, axis, float(f"{number('epsilon', epsilon) ** 2:.15g}"))
    return divide(call, x, applied(call, ops.Maximum(), norm(call, x, axis, keepdims=True, order=order), epsilon))
