"""Element-wise kernels, which need only that their arrays have the same layout in memory."""

import math
from typing import Any

from nnlib.common.arrays import Array, axis_back, axis_last, is_channels_last_view, matches_shape
from nnlib.common.dispatch import implements
from nnlib.engines.gpu.launch import launch
from nnlib.engines.gpu.tuned.shapes import empty
from nnlib.reference import pointwise as reference
from nnlib.reference.formulas import BoundFormula, evaluate
from nnlib.reference.pointwise import NO_RELU, Activation, ReluParams


def apply_epilogue_in_place(y: Array, bias: Array | None, addend: Array | None, activation: Activation) -> Array:
    """Return the result, which is `y` unless the activation is a formula."""
    if isinstance(activation, BoundFormula):
        terms = [term for term in (bias, addend) if term is not None]
        return evaluate(y, BoundFormula(_activate_sum, (("activation", activation),)), *terms)
    if bias is not None or addend is not None or activation != NO_RELU:
        launch("epilogue", y.size, y.shape[-1], y, bias, addend, y, activation)
    return y


def _activate_sum(first: Array, *terms: Array, activation: BoundFormula) -> Array:
    return activation.apply(sum(terms, first))


@implements(reference.add_relu, "gpu")
def add_relu(x: Array, addend: Array | None, activation: ReluParams) -> Any:
    if not matches_shape(addend, x.shape):
        return NotImplemented
    if is_channels_last_view(x):
        return axis_back(add_relu(axis_last(x, 1), None if addend is None else axis_last(addend, 1), activation), 1)
    y = empty(x, x.shape)
    launch("epilogue", x.size, x.size, x, None, addend, y, activation)
    return y


@implements(reference.relu_backward, "gpu")
def relu_backward(dy: Array, x: Array, ceiling: float | None, slope: float) -> Any:
    if dy.shape != x.shape:
        return NotImplemented
    if is_channels_last_view(x):
        return axis_back(relu_backward(axis_last(dy, 1), axis_last(x, 1), ceiling, slope), 1)
    dx = empty(x, x.shape)
    launch("relu_backward", x.size, x.size, dy, x, dx, math.nan if ceiling is None else ceiling, slope)
    return dx
