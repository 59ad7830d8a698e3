"""Lowers Dense, and the layers that differ little from it."""

import numpy as np

from nnlib.graph import Tensor, axis_of, ops
from translator.common.errors import TranslationError
from translator.keras.bare import arithmetic, reductions
from translator.keras.layers.activations import activation_of
from translator.keras.layers.built_in import check_built_in
from translator.keras.layers.convolution import declare_bias
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, known_size, lowers


@lowers("Dense")
def dense(options: Options) -> Build:
    units = options.size("units")
    kernel = options.slot("kernel")
    bias = declare_bias(options)
    activate = activation_of(options)

    def build(call: Call, x: Tensor) -> Tensor:
        # After flattening an image of free size, only the kernel knows the width.
        width = x.shape[axis_of(x.shape, -1)] or next(iter(call.stored_shape(kernel) or ()), None)
        weights = call.param(kernel, (width, units), np.transpose)
        return activate(call, call.apply(ops.Dense(), x, weights, call.optional_param(bias, (units,))))

    return build


@lowers("TernaryDense")
def ternary_dense(options: Options) -> Build:
    """Lower a dense layer that rounds its kernel to -1, 0 and 1, and passes the gradient straight through."""
    check_built_in(options, (3,), "units")
    units = options.size("units")
    threshold = options.number("threshold") if options.has("threshold") else None
    kernel = options.slot("kernel")
    bias = declare_bias(options)
    activate = activation_of(options)

    def build(call: Call, x: Tensor) -> Tensor:
        weights = call.param(kernel, (known_size(x, -1), units), np.transpose)
        scale = call.name_part("scale", reductions.mean(call, call.apply(ops.Absolute(), weights)))
        bound = arithmetic.multiply(call, scale, 0.5) if threshold is None else threshold
        is_above = call.apply(ops.Compare(">"), arithmetic.subtract(call, weights, bound))
        is_below = call.apply(ops.Compare("<"), arithmetic.add(call, weights, bound))
        rounding = call.apply(ops.Add((1, -1, -1)), is_above, is_below, weights)
        ternary = call.name_part("ternary", call.apply(ops.Add(), weights, call.apply(ops.StopGradient(), rounding)))
        if threshold is None:
            ternary = call.apply(ops.Multiply(), ternary, scale)
        return activate(call, call.apply(ops.Dense(), x, ternary, call.optional_param(bias, (units,))))

    return build


@lowers("RandomFourierFeatures")
def random_fourier_features(options: Options) -> Build:
    check_built_in(options, (2, 3), "output_dim", "kernel_initializer")
    options.ignore("scale")  # which only initialises kernel_scale
    units = options.size("output_dim")
    kernel = options.slot("unscaled_kernel", learned=False)
    bias = options.slot("bias", learned=False)
    scale = options.slot("kernel_scale")

    def build(call: Call, x: Tensor) -> Tensor:
        if call.fresh:
            raise TranslationError("its features are a random draw, which cannot start afresh. Give its weights")
        if len(call.stored[0].shape) == 1:  # some formats list the scale first, since only that can train
            call.stored = [*call.stored[1:], call.stored[0]]
        if options.flag("trainable", True):
            reason = f"The constraint that keeps the scale of layer {call.name!r} positive is not implemented"
            call.untrainable[f"{call.name}/kernel_scale_constraint"] = reason
        scaled = call.apply(ops.Divide(), x, call.param(scale, (1,)))
        weights = call.param(kernel, (known_size(x, -1), units), np.transpose)
        return call.apply(ops.Cos(), call.apply(ops.Dense(), scaled, weights, call.param(bias, (units,))))

    return build
