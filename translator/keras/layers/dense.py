"""Lowers the Dense layer."""

import numpy as np

from nnlib.graph import Tensor, axis_of, ops
from translator.keras.layers.activations import activation_of
from translator.keras.lowering.options import Options
from translator.keras.lowering.table import Build, Call, lowers


@lowers("Dense")
def dense(options: Options) -> Build:
    units = options.size("units")
    kernel = options.slot("kernel")
    bias = options.slot("bias") if options.flag("use_bias", True) else None
    activate = activation_of(options)

    def build(call: Call, x: Tensor) -> Tensor:
        # After flattening an image of free size, only the kernel knows the width.
        width = x.shape[axis_of(x.shape, -1)] or next(iter(call.stored_shape(kernel) or ()), None)
        weights = call.param(kernel, (width, units), np.transpose)
        return activate(call, call.apply(ops.Dense(), x, weights, call.optional_param(bias, (units,))))

    return build
