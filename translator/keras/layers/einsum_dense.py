"""Lowers EinsumDense, a dense layer whose axes an equation names."""

import math

import numpy as np

from nnlib.common import Shape, show_shape
from nnlib.graph import Tensor, ops
from translator.common.errors import TranslationError
from translator.keras.layers.activations import activation_of
from translator.keras.layers.built_in import check_built_in
from translator.keras.lowering.einsum import (
    Sizes,
    axes_among,
    axes_without,
    build_einsum,
    build_projection,
    parse_equation,
)
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, lowers


def _axis_sizes(x: Tensor, axes: str, result: str, output_shape: list[int | None]) -> Sizes:
    """Return the size of each axis. `output_shape` leaves out the batch, and the axes that `...` stands for."""
    named_axes = "".join(filter(str.isalpha, result[1:]))
    if len(named_axes) != len(output_shape):
        raise TranslationError(f"output_shape is {output_shape}, but its equation gives the axes {named_axes!r}")
    given = dict(zip(named_axes, output_shape, strict=True))
    return given | {axis: size or given.get(axis) for axis, size in zip(axes, x.shape, strict=True)}


def _weight_shape(axes: str, sizes: Sizes) -> tuple[int, ...]:
    shape: Shape = tuple(sizes.get(axis) for axis in axes)
    if None in shape:
        raise TranslationError(f"its weights would be {show_shape(shape)}. Give --input-shape")
    return tuple(filter(None, shape))


@lowers("EinsumDense")
def einsum_dense(options: Options) -> Build:
    check_built_in(options, (2, 3), "equation", "output_shape")
    equation = options.raw("equation")
    bias_axes = options.raw("bias_axes", "")
    output_shape = options.raw("output_shape")
    if not isinstance(equation, str) or equation.count(",") != 1 or "->" not in equation:
        raise options.refusal("equation", "like 'abc,cd->abd'")
    if not isinstance(bias_axes, str) or not set(bias_axes) <= set(equation.partition("->")[2]):
        raise options.refusal("bias_axes", "letters of the equation's result")
    if not isinstance(output_shape, list) or not all(n is None or (isinstance(n, int) and n > 0) for n in output_shape):
        raise options.refusal("output_shape", "a list of sizes")
    kernel = options.slot("kernel")
    bias = options.slot("bias") if bias_axes else None
    kernel_rank = len(equation.partition(",")[2].partition("->")[0])
    activate = activation_of(options)

    def build(call: Call, x: Tensor) -> Tensor:
        axes, kernel_axes, result = parse_equation(equation, x.rank, kernel_rank)
        sizes = _axis_sizes(x, axes, result, output_shape)
        new_axes = axes_among(result, axes_without(kernel_axes, axes))
        summed_axes = axes_without(axes, result)
        bias_span = result[min(map(result.index, bias_axes), default=len(result)) :]
        bias_shape = _weight_shape(bias_span, sizes | dict.fromkeys(axes_without(bias_span, bias_axes), 1))
        is_matrix = new_axes and summed_axes and sorted(kernel_axes) == sorted(new_axes + summed_axes)
        if not is_matrix or axes[0] in summed_axes:
            y = build_einsum(call, equation, x, call.param(kernel, _weight_shape(kernel_axes, sizes)))
        else:  # an ordinary dense layer, once its kernel is a matrix
            order = [kernel_axes.index(axis) for axis in new_axes + summed_axes]
            rows = math.prod(_weight_shape(new_axes, sizes))
            weights = call.param(
                kernel, _weight_shape(kernel_axes, sizes), lambda stored: stored.transpose(order).reshape(rows, -1)
            )
            if bias and bias_span == new_axes and set(bias_axes) == set(new_axes):
                offsets = call.param(bias, bias_shape, np.ravel)
                return activate(call, build_projection(call, x, axes, weights, new_axes, result, sizes, offsets))
            y = build_projection(call, x, axes, weights, new_axes, result, sizes)
        return activate(call, call.apply(ops.Add(), y, call.param(bias, bias_shape)) if bias else y)

    return build
